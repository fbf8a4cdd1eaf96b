#!/bin/bash
# Gives a host that has Kubernetes installed the files that a Kubespray worker has, in their places.
# Arguments: its name, its address, and more flags for its kubelet.
set -euo pipefail
cd /etc/kubernetes

getent group kube-cert >/dev/null || groupadd --system kube-cert
getent passwd kube >/dev/null || useradd --system --gid kube-cert kube
chown kube . /opt/cni/bin
[ -L pki ] || { mv pki ssl && ln -s /etc/kubernetes/ssl pki; }
[ ! -e /usr/local/sbin/runc ] || mv /usr/local/sbin/runc /usr/local/bin/
printf 'net.ipv4.ip_forward=1\nnet.bridge.bridge-nf-call-iptables=1\n' >/etc/sysctl.d/99-sysctl.conf
: >>kubeadm-client.conf

cat >kubelet.env <<END
KUBELET_ADDRESS="--node-ip=$2"
KUBELET_HOSTNAME="--hostname-override=$1"
KUBELET_ARGS="--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
--config=/etc/kubernetes/kubelet-config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \\
 $3"
END
cat >kubelet-config.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: "$2"
authentication: {x509: {clientCAFile: /etc/kubernetes/ssl/ca.crt}}
staticPodPath: /etc/kubernetes/manifests
cgroupDriver: systemd
failCgroupV1: false
rotateCertificates: true
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
resolvConf: "/etc/resolv.conf"
clusterDNS:
- 10.96.0.10
END

rm -rf /etc/systemd/system/kubelet.service.d
cat >/etc/systemd/system/kubelet.service <<'END'
[Service]
EnvironmentFile=-/etc/kubernetes/kubelet.env
ExecStart=/usr/local/bin/kubelet $KUBELET_ADDRESS $KUBELET_HOSTNAME $KUBELET_ARGS
Restart=always

[Install]
WantedBy=multi-user.target
END
systemctl daemon-reload
