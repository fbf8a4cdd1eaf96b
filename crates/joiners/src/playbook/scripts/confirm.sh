# shellcheck shell=sh
# After a playbook that reported no failure: sees for itself whether the host has become a node.

lock
is_ours || fail "its record in $RECORD is gone or has changed"
pgrep -x 'kubelet|hyperkube|k3s-agent' >/dev/null 2>&1 || is_node || fail "it runs no kubelet, and has no credentials for one"
keeps_name || fail "it has joined as $(certified_name); make the playbook use poolkeeper_node_name"
tell machine-id "$(cat /etc/machine-id 2>/dev/null)"
: >"$PLAYED"
