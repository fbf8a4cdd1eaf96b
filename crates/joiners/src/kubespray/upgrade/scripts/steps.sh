# shellcheck shell=sh
# What is done on a host around its playbooks. ACTION names one of these functions.
: "${ACTION?}" "${VERSION?}" "${SETTINGS?}" "${EDITED?}"

files='/etc/kubernetes/kubelet-config.yaml /etc/kubernetes/kubelet.env /etc/systemd/system/kubelet.service'

# Before any playbook, after which an edit can no longer be told by its time.
note_edits() {
    [ ! -e "${CHANGING?}" ] || return 0
    mkdir -p "$EDITED"
    for file in $SETTINGS; do
        if is_edited "$file"; then cp -p "$file" "$EDITED"; else rm -f "$EDITED/${file##*/}"; fi
    done
}

confirm_control_plane() {
    [ "$(control_plane_version)" = "$VERSION" ] ||
        fail "its playbook has ended well, and its control plane is at $(control_plane_version)"
}

# The program is replaced first, so with another one there, the rest is as it was too.
begin_kubelet() {
    case $(kubelet_version) in '' | "$VERSION") return 0 ;; esac
    note_edits
    # shellcheck disable=SC2086 # It is a list of paths.
    keep_kubelet "$VERSION" $files
    touch "$CHANGING"
}

revert() {
    # shellcheck disable=SC2086 # It is a list of paths.
    put_kubelet_back "$VERSION" $files
    put_edits_back
    # It was set up for the version that it no longer has.
    rm -f "${VARIABLES?}"
}

put_edits_back() {
    for file in $SETTINGS; do
        kept=$EDITED/${file##*/}
        { [ -e "$kept" ] && ! cmp -s "$kept" "$file"; } || continue
        tell progress "putting back its edited $file"
        cp -p "$kept" "$file.new"
        mv "$file.new" "$file"
        systemctl daemon-reload
        case $file in */containerd/*) quietly systemctl restart containerd || fail "containerd does not start with it" ;; esac
        restart_kubelet
    done
    touch "${SETTINGS_WRITTEN?}"
    rm -f "$CHANGING"
}

# DIGEST is empty but for a worker.
end_kubelet() {
    [ "$(kubelet_version)" = "$VERSION" ] || fail "its kubelet's program is version $(kubelet_version)"
    put_edits_back
    [ -z "${DIGEST?}" ] || put "$VARIABLES" "$DIGEST" 600 || true
}

lock
$ACTION
