#!/bin/bash
# Follows layout.sh on a running worker: a local API proxy, resolver edits, and canaries.
set -euo pipefail
cd /etc/kubernetes

mkdir -p /etc/nginx manifests
printf 'stream {\n  upstream api {\n    server 10.77.0.11:6443;\n  }\n}\n' >/etc/nginx/nginx.conf
cat >manifests/nginx-proxy.yml <<'END'
apiVersion: v1
kind: Pod
metadata: {name: nginx-proxy, namespace: kube-system}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 0
  containers:
    - name: proxy
      image: registry.lab:5000/busybox:1.35
      command: [sh, -c, "exec nc -ll -p 6443 -e /bin/nc 10.77.0.11 6443"]
END
sed -i 's|server: .*|server: https://localhost:6443|' kubelet.conf
printf '# Ansible entries BEGIN\nsearch svc.cluster.local\nnameserver 10.96.0.10\nnameserver 10.77.0.1\n# Ansible entries END\n' >/etc/resolv.conf
systemctl restart kubelet

echo 'token: canary.0123456789canary' >kubeadm-client.conf
for file in /var/lib/kubelet/pki/spare.key ssl/spare.key /etc/cni/net.d/calico-kubeconfig /opt/cni/bin/notes \
    /etc/containerd/certs.d/registry.lab:5000/client.key; do
    echo 'PRIVATE KEY 0123456789canary' >"$file"
done
