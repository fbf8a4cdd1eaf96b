#!/bin/bash
# Lays out the file server, but for Kubernetes: each file as its makers publish it, with a checksum beside it.
# Arguments: the folder to fill, the unpacked Debian packages, and crictl.
set -euo pipefail
debian=$2 crictl=$3
cd "$1"

pack() { tar --use-compress-program='gzip -1' --owner=0 --group=0 --create --file "$@"; }
mkdir containerd cni crictl
pack crictl/crictl-linux-amd64.tar.gz --mode=755 -C "${crictl%/*}" crictl
pack containerd/containerd-linux-amd64.tar.gz -C "$debian/usr" bin/{containerd,containerd-shim-runc-v2,ctr}
pack cni/cni-plugins-linux-amd64.tgz -C "$debian/usr/lib/cni" .
install -D "$debian/usr/sbin/runc" runc/runc.amd64

mapfile -d '' files < <(find . -type f -print0)
for file in "${files[@]}"; do
    sha256sum <"$file" | head -c 64 >"$file.sha256"
done
