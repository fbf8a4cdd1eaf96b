# shellcheck shell=sh
# Restarts the kubelet with other flags, on a node that is drained or has not been opened yet.
: "${KUBELET_FLAGS?}"

# A file is here from before the unit changes until the kubelet has been seen to stay up.
unfinished=/var/lib/poolkeeper/kubelet-restart

kubelet_process() {
    systemctl show --property MainPID --value kubelet
}

has_ended() {
    [ "$first" = 0 ] || [ "$(kubelet_process)" != "$first" ]
}

# It opens this socket only once it has held its reservations and policies against the machine.
has_started_or_ended() {
    has_ended || find /var/lib/kubelet/device-plugins/kubelet.sock -newer $unfinished | grep -q .
}

has_its_flags() {
    for flag in $KUBELET_FLAGS; do
        tr '\0' '\n' <"/proc/$(kubelet_process)/cmdline" | grep -e "^${flag%%=*}=" | tail -n 1 | grep -qF -e "${flag#*=}" || return 1
    done 2>/dev/null
}

give_up() {
    said=$(journalctl -u kubelet --since "@$began" -o cat --no-pager 2>/dev/null |
        grep -i -e '"command failed"' -e 'failed to start' -e '^error' | tail -n 1 | sed 's/^[A-Z][0-9].*\.go:[0-9]*\] //')
    fail "the kubelet does not stay up: ${said:-see: journalctl -u kubelet}"
}

require_its_node
[ -z "$KUBELET_FLAGS" ] || require_no_later_command
lock
[ -e $unfinished ] && is_due=yes || is_due=
mkdir -p "${unfinished%/*}"
touch $unfinished
if write_kubelet_flags || [ -n "$is_due" ] || ! has_its_flags; then
    quietly systemctl daemon-reload || fail "systemd does not read its units again"
    stop_for_new_flags
    began=$(date +%s)
    touch $unfinished
    systemctl reset-failed kubelet 2>/dev/null || true
    quietly systemctl start kubelet || give_up
    first=$(kubelet_process)
    # Where that socket is elsewhere, the proof has the last word.
    await 60 has_started_or_ended || true
    ! has_ended || give_up
    has_its_flags || fail "the kubelet's unit does not pass its flags on; see: systemctl cat kubelet"
fi
rm $unfinished
