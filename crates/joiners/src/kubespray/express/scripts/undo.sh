# shellcheck shell=sh
# Takes back an express join, whole or partial, so that the playbook finds a host that is no node.
: "${DIGEST?}"

lock
is_ours || exit 0
if [ -e "$EXPRESS" ]; then
    tell progress "undoing the express join"
    tell capture "$(cat "$EXPRESS/capture" 2>/dev/null)"
    rm -f "$PLAYED" "$VARIABLES"
    # A copy that was cut short may have left a kubeadm that does not run.
    if [ -n "$(kubeadm_version)" ] && systemctl is-active --quiet containerd; then
        reset_node
    else
        stop_kubelet
        rm -rf /var/lib/kubelet/pki /etc/kubernetes/ssl/ca.crt /etc/kubernetes/kubelet.conf
    fi
    forget_pod_network
    restore_resolver
    # By this file Kubespray tells whether the cluster's DNS is up on the host.
    rm -rf /etc/kubernetes/kubelet.env "$EXPRESS"
fi
[ -z "$DIGEST" ] || put "$VARIABLES" "$DIGEST" 600 || true
