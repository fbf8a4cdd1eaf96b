# shellcheck shell=sh
# What the scripts of an upgrade by Kubespray share.

kube=/etc/kubernetes
# It is there from just before a playbook or a copy until the edited files are back.
export CHANGING="$STAGED/changing"
# Where Kubespray's programs are on Flatcar.
PATH=$PATH:/opt/bin

[ -e $kube/kubelet.env ] || fail "Kubespray has not set it up; give its pool the joiner that has"

# is_edited FILE: every playbook, and every copy, writes one of these traces after it.
is_edited() {
    [ -e "$1" ] || return 1
    [ ! -e "$CHANGING" ] || { [ -e "${EDITED?}/${1##*/}" ] && return 0; } || return 1
    ! cmp -s "$1" "$EDITED/${1##*/}" || return 0
    [ -z "$(find $kube/kubeadm-client.conf $kube/kubeadm-config.yaml /etc/bash_completion.d/kubectl.sh \
        "${PLAYED?}" "${SETTINGS_WRITTEN?}" -newer "$1" 2>/dev/null)" ]
}
