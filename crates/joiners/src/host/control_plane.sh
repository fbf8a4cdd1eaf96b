# shellcheck shell=sh
# What scripts for control-plane and etcd hosts share. etcd is a static pod or, under Kubespray, a service.

export MANIFESTS=/etc/kubernetes/manifests
export ETCD_ENV=/etc/etcd.env

# flag PROGRAM NAME: a flag's value in that static pod.
flag() {
    sed -n "s/^ *- --$2=//p" "$MANIFESTS/$1.yaml" 2>/dev/null | head -n 1
}

etcd_setting() {
    sed -n "s/^$1=//p" $ETCD_ENV 2>/dev/null | tail -n 1
}

etcd_data_dir() {
    if [ -e $ETCD_ENV ]; then etcd_setting ETCD_DATA_DIR; else flag etcd data-dir; fi
}

# Those in the host's own network, so never a workload's program of the same name.
own_processes() {
    for found in $(grep -lx "$1" /proc/[0-9]*/comm 2>/dev/null || true); do
        process=${found%/comm}
        [ "$(readlink "$process/ns/net")" != "$(readlink /proc/1/ns/net)" ] || echo "${process#/proc/}"
    done
}

# An API server would wait a minute for its watches, and answer them from a cache meanwhile.
end_processes() {
    processes=$(own_processes "$1")
    for signal in TERM 0 0 0 0 0 KILL; do
        # shellcheck disable=SC2086 # A list of numbers.
        kill -s $signal $processes 2>/dev/null || return 0
        sleep 1
    done
}

restart_kubelet() {
    quietly systemctl restart kubelet || fail "the kubelet does not start; see: journalctl -u kubelet"
}

# A new kubelet starts at once the containers that the old one was backing off from.
restart_control_plane() {
    [ ! -e "$ETCD_ENV" ] || quietly systemctl restart --no-block etcd
    [ ! -e "$MANIFESTS/etcd.yaml" ] || end_processes etcd &
    for program in kube-apiserver kube-controller kube-scheduler; do
        end_processes $program &
    done
    wait
    restart_kubelet
}

# Some API servers answer only those whom they know.
api_server_is_ready() {
    place=$(flag kube-apiserver advertise-address)
    case $place in *:*) place="[$place]" ;; esac
    set -- -fsk -o /dev/null --noproxy '*' --max-time 3 "https://$place:$(flag kube-apiserver secure-port)/readyz"
    status=0
    curl "$@" || status=$?
    [ $status = 22 ] || return $status
    curl --cert "$(flag kube-apiserver kubelet-client-certificate)" --key "$(flag kube-apiserver kubelet-client-key)" "$@"
}

# Its member has been removed. Without these files, kubeadm reset asks neither etcd nor the API.
forget_control_plane() {
    data=$(etcd_data_dir)
    stop_kubelet
    [ ! -e $ETCD_ENV ] || quietly systemctl disable --now etcd || true
    end_processes etcd
    case $data in /?*) rm -rf "$data/member" ;; esac
    rm -rf /var/lib/etcd/member /etc/ssl/etcd/ssl $ETCD_ENV $MANIFESTS/etcd.yaml \
        /etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf /root/.kube/config
    # They hold the cluster's secrets, such as its encryption key.
    [ ! -e "$CARRIED" ] || while read -r path; do
        rm -f "$path"
        [ ! -e "$path.before-poolkeeper" ] || mv "$path.before-poolkeeper" "$path"
    done <"$CARRIED"
    rm -rf "$CARRIED" "$PATCHES" "$LATER_PODS"
}
