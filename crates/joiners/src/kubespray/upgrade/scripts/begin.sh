# shellcheck shell=sh
# What the scripts of an upgrade by Kubespray share.

kube=/etc/kubernetes
export SETTINGS="$kube/kubelet-config.yaml $kube/kubelet.env"
export WRITTEN=/var/lib/poolkeeper/kubelet-written
# Where Kubespray's programs are on Flatcar.
PATH=$PATH:/opt/bin

[ -e $kube/kubelet.env ] || fail "Kubespray has not set it up; give its pool the joiner that has"

# is_edited FILE: every playbook, and every copy, leaves one of these after the kubelet's files.
is_edited() {
    ! cmp -s "$1" "${EDITED?}/${1##*/}" || return 0
    [ -z "$(find $kube/kubeadm-client.conf $kube/kubeadm-config.yaml "${PLAYED?}" $WRITTEN -newer "$1" 2>/dev/null)" ]
}
