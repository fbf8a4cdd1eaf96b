# shellcheck shell=sh
# Makes sure that the host is the node that is meant, and then undoes its join.
# MACHINE_ID is set for an imported node, and MARK for one that poolkeeper joined.
: "${MACHINE_ID?}" "${QUORUM?}"

leave_alone() {
    tell outcome "$1"
    tell occupant "$(occupant_name)"
    exit 0
}

lock
if [ -n "$MACHINE_ID" ]; then
    if ! is_the_imported_node; then
        if [ -e "$RECORD" ] || is_node; then leave_alone other; else leave_alone clean; fi
    fi
elif [ ! -e "$RECORD" ]; then
    # A join writes its record before all else, so nothing here is this machine's.
    if is_node; then leave_alone never-joined; else leave_alone clean; fi
elif ! is_ours || ! keeps_name; then
    leave_alone other
fi
for manifest in kube-apiserver etcd; do
    [ -n "$QUORUM" ] || [ ! -e /etc/kubernetes/manifests/$manifest.yaml ] || leave_alone control-plane
done
[ ! -e /etc/kubernetes/kubelet.conf ] || have kubeadm || leave_alone no-kubeadm
! is_node || [ -e /etc/kubernetes/kubelet.conf ] || leave_alone no-kubeadm

tell progress "resetting the host"
systemctl disable --no-reload kubelet >/dev/null 2>&1 || true
[ -z "$QUORUM" ] || forget_control_plane
reset_node
forget_pod_network
rm -rf "$SYSCTL_FILE" "$MODULES_FILE" "$DOWNLOADS" "$DOWNLOADS.copied" "$RECORD"
[ ! -d "${RECORD%/*}" ] || sync "${RECORD%/*}"
tell outcome reset
