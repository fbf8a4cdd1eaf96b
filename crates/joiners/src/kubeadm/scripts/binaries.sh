# shellcheck shell=sh
# Installs what is lacking with download.sh. An empty address means "not needed".
: "${KUBELET_URL?}" "${KUBEADM_URL?}" "${CONTAINERD_URL?}" "${RUNC_URL?}" "${CNI_URL?}" "${CRICTL_URL?}"

unpack() {
    mkdir -p "$2"
    tar -xzf "$DOWNLOADS/$1" --no-same-owner -C "$2" || fail "cannot unpack $1; it must be a gzipped tar"
}

rm -rf "$DOWNLOADS"
mkdir -p "$DOWNLOADS"
trap 'rm -rf "$DOWNLOADS" "$DOWNLOADS.copied"' EXIT
jobs=''
for part in "kubelet $KUBELET_URL" "kubeadm $KUBEADM_URL" "containerd.tgz $CONTAINERD_URL" \
    "runc $RUNC_URL" "cni.tgz $CNI_URL" "crictl.tgz $CRICTL_URL"; do
    [ -n "${part#* }" ] || continue
    download "${part#* }" "${part%% *}" &
    jobs="$jobs $!"
done
failed=
for job in $jobs; do
    wait "$job" || failed=yes
done
[ -z "$failed" ] || exit 1

if [ -n "$CONTAINERD_URL" ]; then
    unpack containerd.tgz "$DOWNLOADS/containerd"
    [ -f "$DOWNLOADS/containerd/bin/containerd" ] || fail "$CONTAINERD_URL holds no bin/containerd"
    # containerd itself goes last: a host that has it is taken to have the rest.
    for program in "$DOWNLOADS"/containerd/bin/*; do
        [ "${program##*/}" = containerd ] || place "$program" /usr/local/bin
    done
    place "$DOWNLOADS/containerd/bin/containerd" /usr/local/bin
    export CHANGED=yes
fi
if [ -n "$CNI_URL" ]; then
    unpack cni.tgz "$DOWNLOADS/cni"
    [ -f "$DOWNLOADS/cni/loopback" ] || fail "$CNI_URL holds no loopback plugin at its top"
    mkdir -p /opt/cni/bin
    # Likewise for loopback.
    find "$DOWNLOADS/cni" -maxdepth 1 ! -type d ! -name loopback -exec mv -f -t /opt/cni/bin {} +
    mv -f "$DOWNLOADS/cni/loopback" /opt/cni/bin
    ! have restorecon || restorecon -R /opt/cni/bin || true
fi
if [ -n "$CRICTL_URL" ]; then
    unpack crictl.tgz "$DOWNLOADS/crictl"
    place "$DOWNLOADS/crictl/crictl" /usr/local/bin
fi
[ -z "$RUNC_URL" ] || place "$DOWNLOADS/runc" /usr/local/sbin
[ -z "$KUBEADM_URL" ] || place "$DOWNLOADS/kubeadm" /usr/local/bin
[ -z "$KUBELET_URL" ] || place "$DOWNLOADS/kubelet" /usr/local/bin
hash -r
