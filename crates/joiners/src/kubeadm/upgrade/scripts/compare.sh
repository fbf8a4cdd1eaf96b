# shellcheck shell=sh
# Tells the static pods, and those that kubeadm alone would write now and at VERSION.
: "${VERSION?}"

current=$(control_plane_version)
fetch_kubeadm "$VERSION"
[ -d "$STAGED/$current/stock" ] || write_stock kubeadm "$STAGED/$current/stock" "$current"
write_stock "$STAGED/$VERSION/kubeadm" "$STAGED/$VERSION/stock" "$VERSION"
tell_pods manifest "$MANIFESTS"
tell_pods stock "$STAGED/$current/stock"
tell_pods next "$STAGED/$VERSION/stock"
