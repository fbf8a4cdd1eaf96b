# shellcheck shell=sh
# What the scripts of an upgrade by kubeadm share.

export KUBELET_CONFIG=/var/lib/kubelet/config.yaml
export KUBELET_FLAGS=/var/lib/kubelet/kubeadm-flags.env

[ ! -e /etc/kubernetes/kubelet.env ] || fail "Kubespray has set it up; give its pool the joiner for that Kubespray"
{ [ -e $KUBELET_CONFIG ] && have kubeadm; } || fail "kubeadm has not set it up; upgrade it the way it was installed"
grep -q '^kind:' $KUBELET_CONFIG || fail "$KUBELET_CONFIG is not YAML as kubeadm writes it, so its settings could not be kept; convert it"

# for_this_host ADDRESS
for_this_host() {
    case $(uname -m) in x86_64) arch=amd64 ;; aarch64) arch=arm64 ;; *) arch=$(uname -m) ;; esac
    printf '%s\n' "$1" | sed "s/{arch}/$arch/g"
}

# kubeadm overwrites the kubelet's file with the cluster's copy. The host's own goes back, with only
# the runtime's socket added, which kubeadm moves there from a flag.
restore_kubelet_config() {
    kept=$KUBELET_CONFIG.before-upgrade
    [ -e $kept ] || return 0
    has_socket='^containerRuntimeEndpoint: *"\{0,1\}[^ "]'
    if socket=$(grep "$has_socket" $KUBELET_CONFIG) && ! grep -q "$has_socket" $kept; then
        put $kept "$(awk -v socket="$socket" '/^kind:/ { print socket } !/^containerRuntimeEndpoint:/' $kept)" "$(stat -c %a $kept)"
    fi
    mv $kept $KUBELET_CONFIG
}

# upgrade_with KUBEADM WORD...
upgrade_with() {
    restore_kubelet_config
    cp -p $KUBELET_CONFIG $KUBELET_CONFIG.new
    mv $KUBELET_CONFIG.new $KUBELET_CONFIG.before-upgrade
    ignored=${IGNORED?}
    # From 1.35 on, kubeadm refuses cgroup v1 even where the kubelet has been told to accept it.
    [ "$ignored" = all ] || [ -e /sys/fs/cgroup/cgroup.controllers ] || ! grep -q '^failCgroupV1: *false' $KUBELET_CONFIG ||
        ignored=$ignored,SystemVerification
    status=0 kubelet=$(own_processes kubelet)
    said=$("$@" --ignore-preflight-errors "$ignored" 2>&1 9<&-) || status=$?
    restore_kubelet_config
    # One that kubeadm has restarted has read kubeadm's file.
    [ "$(own_processes kubelet)" = "$kubelet" ] || restart_kubelet
    [ $status = 0 ] || fail "$(printf '%s\n' "$said" | grep -v -e '^To see the stack trace' -e 'WARNING' -e 'If you know what' -e '^$' | tail -n 6)"
}
