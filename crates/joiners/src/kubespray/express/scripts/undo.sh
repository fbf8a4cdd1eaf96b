# shellcheck shell=sh
# Takes back an express join, whole or partial, so that the playbook finds a host that is no node.
: "${DIGEST?}"

lock
is_ours || exit 0
if [ -e "$EXPRESS" ]; then
    # A kubelet that has restarted since its Node was deleted has registered another, with no taint.
    if has_credentials && node=$(read_own_node "$(sed -n 's/^ *server: *//p' /etc/kubernetes/kubelet.conf)"); then
        case $node in
        *poolkeeper.dev/unproven*) ;;
        *) fail "its Node is open to workloads; to drain it and start afresh, run: poolkeeper node remove $NAME" ;;
        esac
    fi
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
