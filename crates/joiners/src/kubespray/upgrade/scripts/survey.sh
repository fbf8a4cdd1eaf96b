# shellcheck shell=sh
# Tells what an upgrade must know of a host, and changes nothing.
: "${HAS_CONTROL_PLANE?}" "${SETTINGS?}"

tell_kubelet /etc/kubernetes/kubelet-config.yaml
for file in $SETTINGS; do
    is_edited "$file" || continue
    tell edited "$file"
    sed 's/^/::edited-line /' "$file"
    echo
done
[ -n "$HAS_CONTROL_PLANE" ] || exit 0

[ -n "${address?}" ] || fail "it runs no API server"
tell_control_plane
[ ! -e "$ETCD_ENV" ] || tell etcd "$(etcd --version 2>/dev/null | sed -n 's/^etcd Version: //p')"
version=$(control_plane_version)
case $(kubeadm_version) in
"${version%.*}".*)
    write_stock kubeadm "${work?}/stock" "$version"
    tell_pods stock "$work/stock"
    write_stock_from /etc/kubernetes/kubeadm-config.yaml kubeadm "$work/own"
    tell_pods own-stock "$work/own"
    ;;
# An upgrade that was dropped has put it there.
*) tell uncompared yes ;;
esac
