#!/bin/bash
# Builds what an operator would have installed on the cluster's first hosts, as a layer over the root file system.
set -euo pipefail
debian=$2 kubernetes=$3 files=$4
umask 022
cd "$1"

install -D -t usr/local/bin "$kubernetes"/{kubeadm,kubelet,kubectl} \
    "$debian"/usr/bin/{containerd,containerd-shim-runc-v2,ctr,etcdctl}
tar -xzf "$files/crictl/crictl-linux-amd64.tar.gz" -C usr/local/bin
install -D -t usr/local/sbin "$debian/usr/sbin/runc"
install -D -t opt/cni/bin "$debian"/usr/lib/cni/*

mkdir -p etc/sysctl.d etc/systemd/system/kubelet.service.d
printf 'net.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1\n' >etc/sysctl.d/kubernetes.conf

cd etc/systemd/system
cat >containerd.service <<'END'
[Unit]
Description=containerd

[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
Restart=always
RestartSec=1
TasksMax=infinity

[Install]
WantedBy=multi-user.target
END
cat >kubelet.service <<'END'
[Unit]
Description=kubelet
After=containerd.service
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/local/bin/kubelet
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
END
cat >kubelet.service.d/10-kubeadm.conf <<'END'
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/local/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
END
