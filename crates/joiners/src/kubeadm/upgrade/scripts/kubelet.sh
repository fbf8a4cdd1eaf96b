# shellcheck shell=sh
# Restarts the kubelet at VERSION, and keeps the one that it had. LATER are the versions still to come.
: "${VERSION?}" "${KUBEADM_VERSION?}" "${LATER?}"

fetch_kubeadm "$KUBEADM_VERSION"
fetch_kubelet "$VERSION" "$KUBEADM_VERSION"
restore_kubelet_config
[ "$(kubelet_version)" = "$VERSION" ] || keep_kubelet "$VERSION" "$KUBELET_CONFIG" "$KUBELET_FLAGS"
tell progress "restarting its kubelet at $VERSION"
# It migrates the kubelet's files, as it has done already on a control-plane host.
[ -e "$MANIFESTS/kube-apiserver.yaml" ] || [ "${VERSION%.*}" != "${KUBEADM_VERSION%.*}" ] ||
    upgrade_with "$STAGED/$KUBEADM_VERSION/kubeadm" upgrade node
install_programs "$VERSION" "$KUBEADM_VERSION"
hash -r
systemctl daemon-reload
restart_kubelet
[ -n "$LATER" ] || rm -rf "$STAGED"/[0-9]*
