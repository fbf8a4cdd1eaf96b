# shellcheck shell=sh
# Tells what an upgrade must know of a host, and changes nothing. NEEDS has a line
# "KIND VERSION ADDRESS [PACKAGE]" for each thing to look for, where KIND is file, image, apt or rpm.
: "${NEEDS?}" "${HAS_CONTROL_PLANE?}"

tell_kubelet "$KUBELET_CONFIG"
if [ -n "$HAS_CONTROL_PLANE" ]; then
    [ -n "${address?}" ] || fail "it runs no API server"
    version=$(control_plane_version)
    stock=$STAGED/$version/stock
    [ -d "$stock" ] || { stock=${work?}/stock && write_stock kubeadm "$stock" "$version"; }
    tell_pods stock "$stock"
    tell_control_plane
fi

if have apt-get; then family=apt; else family=rpm; fi
printf '%s\n' "$NEEDS" | while read -r kind version place package; do
    place=$(for_this_host "$place")
    case $kind in
    file | image | "$family") have curl || { missing unchecked "$version" "$place" "the host has no curl" && continue; } ;;
    *) continue ;;
    esac
    case $kind in
    file) check_file "$version" "$place" ;;
    image) check_image "$version" "$place" ;;
    *) check_package "$version" "$place" "$package" ;;
    esac </dev/null
done
