#!/bin/bash
# Lays out one release of Kubernetes for the file server, as dl.k8s.io/release has it.
# Arguments: the folder to fill, the version, the folder with kubeadm and the kubelet, and the one with kubectl.
set -euo pipefail
version=$2 node=$3 client=$4
cd "$1"

programs=kubernetes/v$version/bin/linux/amd64
install -D -t "$programs" "$node"/{kubeadm,kubelet} "$client/kubectl"
for file in "$programs"/*; do
    sha256sum <"$file" | head -c 64 >"$file.sha256"
done
printf 'v%s' "$version" >"kubernetes/stable-${version%.*}.txt"
