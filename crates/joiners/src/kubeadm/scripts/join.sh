# shellcheck shell=sh
# Runs kubeadm join on a host that has been prepared.
: "${JOIN_CONFIG?}"

lock
is_ours || fail "its record was removed or replaced while it was being prepared"
! has_credentials || exit 0

# Both files hold the token.
trap 'rm -f "$JOIN_FILE" /etc/kubernetes/bootstrap-kubelet.conf' EXIT
rm -f "$JOIN_FILE"
(umask 077 && printf '%s\n' "$JOIN_CONFIG" >"$JOIN_FILE")

if ! said=$(timeout 420 kubeadm join --config "$JOIN_FILE" 2>&1); then
    # Leave out the phases' chatter and the general advice, which hide the cause.
    printf '%s\n' "$said" | grep -i error | grep -v -e 'ignore-preflight-errors' -e 'stack trace' | tail -n 6
    journalctl -u kubelet --since -7min -o cat --no-pager 2>/dev/null | grep '"command failed"' | tail -n 1
    fail "for more, see on the host: journalctl -u kubelet -u containerd"
fi
start_later_pods
