# shellcheck shell=sh
# Joins a host that has been unpacked, and leaves its files as Kubespray would.
: "${JOIN_CONFIG?}" "${KUBELET_CONFIG?}" "${FIRST_ENV?}" "${LASTING_ENV?}" "${SERVER?}" "${NAME_SERVER?}" "${RESOLVER_EDITS?}" "${DIGEST?}"

kube=/etc/kubernetes

# curl would load all of its TLS anew for each try.
listens() {
    # shellcheck disable=SC2016 # They are the inner shell's.
    timeout 2 bash -c ': <"/dev/tcp/$0/$1"' "$1" "$2"
}

lock
is_ours || fail "its record was removed or replaced while it was being prepared"
write_exactly $kube/kubelet-config.yaml "$KUBELET_CONFIG"
write_exactly $kube/kubelet.env "$FIRST_ENV"

if ! has_credentials; then
    # Both files hold the token.
    trap 'rm -f "$JOIN_FILE" $kube/bootstrap-kubelet.conf' EXIT
    write_exactly "$JOIN_FILE" "$JOIN_CONFIG"
    if ! said=$(timeout 420 kubeadm join --config "$JOIN_FILE" 2>&1 9<&-); then
        printf '%s\n' "$said" | grep -i error | grep -v -e 'ignore-preflight-errors' -e 'stack trace' | tail -n 4
        fail "kubeadm join failed"
    fi
    chmod 644 $kube/ssl/ca.crt
fi
quietly systemctl start kubelet

# A kubelet that is sent to its local proxy before that listens backs off, and so does kube-proxy.
place=${SERVER#https://}
case $place in localhost:* | 127.0.0.1:*) await 300 listens "${place%:*}" "${place##*:}" || true ;; esac
await 30 read_own_node "$SERVER" || fail "its Node cannot be read through $SERVER; see: journalctl -u kubelet"

# The Node has its labels and taints now. With those flags left in, the next playbook would restart the kubelet.
write_exactly $kube/kubelet.env "$LASTING_ENV"
sed -i "s|^\( *server:\).*|\1 $SERVER|" $kube/kubelet.conf
quietly systemctl restart kubelet || fail "the kubelet does not start; see: journalctl -u kubelet"

# The cluster's DNS needs images, which the host's own resolver has to find first.
if [ -n "$RESOLVER_EDITS" ]; then
    if [ -n "$NAME_SERVER" ]; then
        tell progress "waiting for the cluster's DNS"
        await 300 listens "$NAME_SERVER" 53 || fail "the cluster's DNS does not answer at $NAME_SERVER"
    fi
    printf '%s\n' "$RESOLVER_EDITS" | while read -r path encoded; do
        text=$(printf '%s' "$encoded" | base64 -d && echo .)
        edit_resolver "$path" "${text%.}" </dev/null
    done
fi
put "$VARIABLES" "$DIGEST" 600 || true
# The programs must outlast a power cut, now that the Node counts on them.
sync --file-system /usr/local/bin $kube
