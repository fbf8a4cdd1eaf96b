# shellcheck shell=sh
# Puts back the kubelet that VERSION has replaced. Without that folder, nothing was changed.
: "${VERSION?}"

before=$STAGED/before-$VERSION
[ -d "$before" ] || exit 0
restore_kubelet_config
for target in "$KUBELET_CONFIG" "$KUBELET_FLAGS" "$(command -v kubelet)"; do
    [ -e "$before/${target##*/}" ] || continue
    cp -p "$before/${target##*/}" "$target.new"
    mv -f "$target.new" "$target"
    ! have restorecon || restorecon "$target" || true
done
restart_kubelet
