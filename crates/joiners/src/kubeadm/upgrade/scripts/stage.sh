# shellcheck shell=sh
# Fetches all that the host will need. KUBELETS has a line "KUBELET KUBEADM" for each of its drains.
: "${CONTROL_PLANE_VERSIONS?}" "${KUBELETS?}" "${IMAGES?}"

# Now, since the host's kubeadm may be too old to read the configuration once another host has gone ahead.
if [ -n "$CONTROL_PLANE_VERSIONS" ]; then
    current=$(control_plane_version)
    case $(kubeadm_version) in
    "${current%.*}".*) ! printf '%s\n' "$CONFIGURATION" | grep -qxF "kubernetesVersion: v$current" || rm -rf "${STAGED:?}/$current/stock" ;;
    esac
    [ -d "$STAGED/$current/stock" ] || write_stock kubeadm "$STAGED/$current/stock" "$current"
fi
for version in $CONTROL_PLANE_VERSIONS; do
    tell progress "fetching kubeadm and the images of $version"
    fetch_kubeadm "$version"
    write_config "$version"
    quietly "$STAGED/$version/kubeadm" config images pull --config "${work?}/config" ||
        fail "cannot pull the images of $version; check imageRepository in the ConfigMap kube-system/kubeadm-config"
done
printf '%s\n' "$KUBELETS" | while read -r version with; do
    [ -n "$version" ] || continue
    tell progress "fetching kubelet $version"
    { fetch_kubeadm "$with"; fetch_kubelet "$version" "$with"; } </dev/null
done
for image in $IMAGES; do
    ! have crictl || quietly crictl -r "$CRI_SOCKET" pull "$image" || fail "cannot pull $image"
done
