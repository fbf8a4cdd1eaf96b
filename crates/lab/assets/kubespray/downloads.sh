#!/bin/bash
# Adds what Kubespray downloads to a copy of the file server's folder.
# Arguments: the folder to fill, that folder, the unpacked Debian packages, etcd's version, the stand-ins' folder.
set -euo pipefail
debian=$3 etcd=$4 stand_ins=$5
cp --archive --link "$2/." "$1"
cd "$1"

pack() {
    mkdir "${1%/*}"
    tar --use-compress-program='gzip -1' --owner=0 --group=0 --mode=755 --create --file "$@"
    sha256sum <"$1" | head -c 64 >"$1.sha256"
}
pack etcd/etcd-linux-amd64.tar.gz -C "$debian/usr/bin" --transform="s,^,etcd-v$etcd-linux-amd64/," etcd etcdctl etcdutl
pack nerdctl/nerdctl-linux-amd64.tar.gz -C "$stand_ins" nerdctl
