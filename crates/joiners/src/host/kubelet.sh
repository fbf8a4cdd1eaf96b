# shellcheck shell=sh
# Gives a kubelet its pool's settings. They are flags at the end of its command, in a drop-in that
# neither kubeadm nor a playbook writes.
: "${KUBELET_FLAGS?}" "${KUBELET_SETTINGS?}" "${KUBELET_DROP_IN?}" "${KUBELET_FLAGS_SCRIPT?}" "${FLAGS_SCRIPT_TEXT?}"

# Fails, and changes nothing, if the unit has them already.
write_kubelet_flags() {
    if [ -z "$KUBELET_FLAGS" ]; then
        [ -e "$KUBELET_DROP_IN" ] && forget_kubelet_flags
        return
    fi
    put "$KUBELET_FLAGS_SCRIPT" "$FLAGS_SCRIPT_TEXT" || true
    # Should that script ever fail, the kubelet still starts, with the command that it wrote last.
    start="# Written by poolkeeper, from the pool's spec.kubelet: $KUBELET_SETTINGS
[Service]
ExecStartPre=-/bin/sh $KUBELET_FLAGS_SCRIPT $(printf '%s' "$KUBELET_FLAGS" | sed 's/%/%%/g')"
    [ "$(sed '/^ExecStart=/,$d' "$KUBELET_DROP_IN" 2>/dev/null)" != "$start" ] || return 1
    put "$KUBELET_DROP_IN" "$start"
    quietly systemctl daemon-reload || fail "systemd does not read its units again"
}

stop_for_new_flags() {
    stop_kubelet
    # A kubelet refuses to start with the state of another CPU policy or reservation.
    rm -f /var/lib/kubelet/cpu_manager_state
}
