#!/bin/bash
# Kubespray's reset deletes /etc/cni. This unit puts the lab's file back whenever a kubelet starts, as a
# network add-on would.
set -euo pipefail
umask 022
cd "$1/etc/systemd/system"

cat >lab-network.service <<'END'
[Unit]
Description=The lab's pod network

[Service]
Type=oneshot
ExecStart=install -D -m 644 -t /etc/cni/net.d /etc/lab/10-lab.conflist
END
mkdir kubelet.service.wants
ln -s ../lab-network.service kubelet.service.wants/
