# shellcheck shell=sh
# What is done on a host around its playbooks. ACTION names one of these functions.
: "${ACTION?}" "${VERSION?}" "${SETTINGS?}" "${EDITED?}"

files="$SETTINGS /etc/systemd/system/kubelet.service"

# Before any playbook, after which an edit can no longer be told by its time.
note_edits() {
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
}

revert() {
    # shellcheck disable=SC2086 # It is a list of paths.
    put_kubelet_back "$VERSION" $files
    touch "${WRITTEN?}"
    # It was set up for the version that it no longer has.
    rm -f "${VARIABLES?}"
}

lock
$ACTION
