# shellcheck shell=sh
# Starts the kubelet of a node that has been unpacked anew, with its files as Kubespray would write them.
: "${KUBELET_CONFIG?}" "${LASTING_ENV?}"

lock
write_exactly /etc/kubernetes/kubelet-config.yaml "$KUBELET_CONFIG"
write_exactly /etc/kubernetes/kubelet.env "$LASTING_ENV"
sync --file-system /usr/local/bin /etc/kubernetes
systemctl daemon-reload
quietly systemctl restart kubelet || fail "the kubelet does not start; see: journalctl -u kubelet"
