#!/bin/bash
# What an operator has done on the first control-plane host, which kubeadm knows nothing of.
set -euo pipefail
umask 077
cd /etc/kubernetes
mkdir -p encryption
cat >encryption/keys.yaml <<END
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - aescbc: {keys: [{name: one, secret: "$(head -c 32 /dev/urandom | base64)"}]}
      - identity: {}
END
cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{level: Metadata, verbs: [get], namespaces: [default], resources: [{resources: [secrets]}]}]
END
sed -e '/^    - kube-apiserver$/a\    - --encryption-provider-config=/encryption/keys.yaml\n    - --audit-policy-file=/etc/kubernetes/audit.yaml\n    - --audit-log-path=/var/log/audit/log' \
    -e '/^    volumeMounts:$/a\    - {name: keys, mountPath: /encryption, readOnly: true}\n    - {name: audit, mountPath: /etc/kubernetes/audit.yaml}\n    - {name: log, mountPath: /var/log/audit}' \
    -e '/^  volumes:$/a\  - {name: keys, hostPath: {path: /etc/kubernetes/encryption}}\n  - {name: audit, hostPath: {path: /etc/kubernetes/audit.yaml, type: File}}\n  - {name: log, hostPath: {path: /var/log/audit}}' \
    manifests/kube-apiserver.yaml >edited
mv edited manifests/kube-apiserver.yaml

# Like kube-vip, it takes the address while no other host has it, and gives it up when it is stopped.
cat >manifests/vip.yaml <<'END'
apiVersion: v1
kind: Pod
metadata: {name: vip, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
    - name: vip
      image: registry.lab:5000/busybox:1.35
      securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}
      env: [{name: address, value: 10.77.0.10}, {name: vip_interface, value: eth0}]
      command:
        - sh
        - -c
        - |
          release() { ip address del $address/32 dev $vip_interface 2>/dev/null; }
          trap 'release; exit' TERM
          while :; do
            if arping -q -D -c 1 -w 1 -I $vip_interface $address; then
              ! ip address add $address/32 dev $vip_interface 2>/dev/null || arping -q -U -c 1 -I $vip_interface $address
            else
              release
              sleep 1.$RANDOM
            fi
          done
END
