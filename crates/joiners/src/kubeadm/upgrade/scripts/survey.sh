# shellcheck shell=sh
# Tells what an upgrade must know of a host, and changes nothing. NEEDS has a line
# "KIND VERSION ADDRESS [PACKAGE]" for each thing to look for, where KIND is file, image, apt or rpm.
: "${NEEDS?}" "${HAS_CONTROL_PLANE?}"

process=$(own_processes kubelet | head -n 1)
[ -z "$process" ] || tr '\0' '\n' <"/proc/$process/cmdline" | while read -r word; do
    # kubeadm takes this one out of its own file.
    case $word in --pod-infra-container-image*) grep -qsF -e "${word%%=*}" /etc/default/kubelet /etc/sysconfig/kubelet || continue ;; esac
    tell kubelet-word "$word"
done
tell kubelet-configuration "$(base64 -w 0 "$KUBELET_CONFIG")"
[ -e /sys/fs/cgroup/cgroup.controllers ] || tell cgroup-v1 yes
case $CRI_SOCKET in *containerd*) tell containerd "$(containerd --version 2>/dev/null | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | head -n 1)" ;; esac
tell_disks /var/lib /var/lib/containerd /var/lib/containers

if [ -n "$HAS_CONTROL_PLANE" ]; then
    [ -n "${address?}" ] || fail "it runs no API server"
    version=$(control_plane_version)
    stock=$STAGED/$version/stock
    [ -d "$stock" ] || { stock=${work?}/stock && write_stock kubeadm "$stock" "$version"; }
    tell_pods stock "$stock"
    tell_pods manifest "$MANIFESTS"
    if [ -e "$MANIFESTS/etcd.yaml" ]; then
        tell etcd-bytes "$(du -sb "$(etcd_data_dir)" 2>/dev/null | cut -f 1)"
        tell_disks /etc/kubernetes
    fi
    case $address in *:*) address="[$address]" ;; esac
    if curl -fsk --noproxy '*' --max-time 30 -o "$work/metrics" --cert "$(flag kube-apiserver kubelet-client-certificate)" \
        --key "$(flag kube-apiserver kubelet-client-key)" "https://$address:$(flag kube-apiserver secure-port)/metrics"; then
        tell metrics yes
        sed -n 's/^apiserver_requested_deprecated_apis/::deprecated &/p' "$work/metrics"
    fi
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
