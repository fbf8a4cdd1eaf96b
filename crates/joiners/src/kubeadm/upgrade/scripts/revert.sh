# shellcheck shell=sh
# Puts back the kubelet that VERSION has replaced.

restore_kubelet_config
put_kubelet_back "${VERSION?}" "$KUBELET_CONFIG" "$KUBELET_FLAGS"
