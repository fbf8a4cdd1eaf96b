# shellcheck shell=sh
# What the scripts of an upgrade share, under any joiner.

# A folder for each version's programs and stock manifests, and one for the kubelet to go back to.
export STAGED=/var/lib/poolkeeper/upgrade

require_its_node

# That of the oldest of its three programs.
control_plane_version() {
    for program in kube-apiserver kube-controller-manager kube-scheduler; do
        sed -n "s|^ *-\{0,1\} *image: .*/${program}[^:]*:v\([0-9.]*\).*|\1|p" "$MANIFESTS/$program.yaml"
    done | sort -V | head -n 1
}

# tell_kubelet CONFIGURATION_FILE
tell_kubelet() {
    process=$(own_processes kubelet | head -n 1)
    [ -z "$process" ] || tr '\0' '\n' <"/proc/$process/cmdline" | while read -r word; do
        # kubeadm takes this one out of its own file.
        case $word in --pod-infra-container-image*) grep -qsF -e "${word%%=*}" /etc/default/kubelet /etc/sysconfig/kubelet /etc/kubernetes/kubelet.env || continue ;; esac
        tell kubelet-word "$word"
    done
    tell kubelet-configuration "$(base64 -w 0 "$1")"
    [ -e /sys/fs/cgroup/cgroup.controllers ] || tell cgroup-v1 yes
    case ${CRI_SOCKET:-$(systemctl is-active --quiet containerd && echo containerd)} in *containerd*) tell containerd "$(containerd --version 2>/dev/null | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | head -n 1)" ;; esac
    tell_disks /var/lib /var/lib/containerd /var/lib/containers
}

# After stock.sh.
tell_control_plane() {
    tell_pods manifest "$MANIFESTS"
    if [ -n "$(etcd_data_dir)" ]; then
        tell etcd-bytes "$(du -sb "$(etcd_data_dir)" 2>/dev/null | cut -f 1)"
        tell_disks /etc/kubernetes
    fi
    case ${address?} in *:*) address="[$address]" ;; esac
    if curl -fsk --noproxy '*' --max-time 30 -o "${work?}/metrics" --cert "$(flag kube-apiserver kubelet-client-certificate)" \
        --key "$(flag kube-apiserver kubelet-client-key)" "https://$address:$(flag kube-apiserver secure-port)/metrics"; then
        tell metrics yes
        sed -n 's/^apiserver_requested_deprecated_apis/::deprecated &/p' "$work/metrics"
    fi
}

# keep_kubelet VERSION FILE...: saves the kubelet that this version replaces, with these files of it.
keep_kubelet() {
    kept_for=$1
    shift
    rm -rf "$STAGED"/before-*
    mkdir -p "$STAGED/before-next"
    for target in "$@" "$(command -v kubelet)"; do
        [ ! -e "$target" ] || cp -p "$target" "$STAGED/before-next"
    done
    mv "$STAGED/before-next" "$STAGED/before-$kept_for"
}

# put_kubelet_back VERSION FILE...: without that folder, nothing was changed.
put_kubelet_back() {
    before=$STAGED/before-$1
    shift
    [ -d "$before" ] || return 0
    for target in "$@" "$(command -v kubelet)"; do
        [ -e "$before/${target##*/}" ] || continue
        cp -p "$before/${target##*/}" "$target.new"
        mv -f "$target.new" "$target"
        ! have restorecon || restorecon "$target" || true
    done
    systemctl daemon-reload
    restart_kubelet
}
