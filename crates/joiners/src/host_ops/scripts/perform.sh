# shellcheck shell=sh
# Repairs in place. ACTION names one of the functions here.
: "${ACTION?}" "${MACHINE_ID?}"

start_services() {
    for unit in ${UNITS?}; do
        systemctl reset-failed "$unit" 2>/dev/null || true
        quietly systemctl enable --no-reload "$unit" || fail "cannot enable $unit"
        # etcd counts as started only once it has a quorum.
        wait=
        [ "$unit" != etcd ] || wait=--no-block
        # A kubelet that has lost its runtime would wait out a pause of its own.
        quietly systemctl restart $wait "$unit" || fail "$unit does not start; see: journalctl -u $unit"
    done
}

# Without its sandbox's process, a pod gets a new sandbox and so a new address. Its volumes stay.
drop_pod_subnet() {
    [ -e /sys/class/net/cni0 ] || [ -e /sys/class/net/kube-bridge ] || return 0
    forget_pod_network
    for process in /proc/[0-9]*; do
        if [ "$(cat "$process/comm" 2>/dev/null)" = pause ] && [ "$(readlink "$process/ns/net")" != "$(readlink /proc/1/ns/net)" ]; then
            kill "${process#/proc/}" || true
        fi
    done
}

readdress() {
    for file in /var/lib/kubelet/kubeadm-flags.env /var/lib/kubelet/config.yaml /etc/kubernetes/kubelet.env \
        /etc/kubernetes/kubelet-config.yaml /etc/default/kubelet /etc/sysconfig/kubelet; do
        [ ! -f $file ] || sed -i -E "s/(--node-ip=|^address: *\"?)${FROM?}([\", ]|\$)/\1${TO?}\2/" $file
    done
    restart_kubelet
}

renew_credentials() {
    bootstrap=/etc/kubernetes/bootstrap-kubelet.conf
    grep -qs -e "--bootstrap-kubeconfig=$bootstrap" /etc/kubernetes/kubelet.env ||
        systemctl cat kubelet | grep -q -e "--bootstrap-kubeconfig=$bootstrap" ||
        fail "its kubelet does not read $bootstrap; add --rebuild"
    stop_kubelet
    # It holds the token.
    trap 'rm -f $bootstrap' EXIT
    authority=$(base64 -w 0 /etc/kubernetes/pki/ca.crt)
    put $bootstrap "${KUBECONFIG_START?}$authority${KUBECONFIG_END?}" 600 || true
    rm -f /etc/kubernetes/kubelet.conf /var/lib/kubelet/pki/kubelet-client* /var/lib/kubelet/pki/kubelet-server-*
    start_services
    tries=600
    until has_credentials; do
        tries=$((tries - 1))
        [ $tries -gt 0 ] || fail "the kubelet got no certificate in two minutes; see: kubectl get csr"
        sleep 0.2
    done
}

# Its snapshots hold every Secret, and a newer one has just been saved on a host that stays.
stop_api_server() {
    rm -f "${SNAPSHOTS?}"/poolkeeper-*Z.db
    rm -f "$MANIFESTS/kube-apiserver.yaml" "$MANIFESTS/kube-controller-manager.yaml" "$MANIFESTS/kube-scheduler.yaml"
    for program in kube-apiserver kube-controller kube-scheduler; do
        end_processes $program &
    done
    wait
}

reset() {
    if [ -n "${QUORUM?}" ]; then
        forget_control_plane
    elif [ -e "$ETCD_ENV" ] || [ -e "$MANIFESTS/etcd.yaml" ] || [ -e "$MANIFESTS/kube-apiserver.yaml" ]; then
        fail "it runs etcd or an API server, and was left alone"
    fi
    rm -f "$PLAYED"
    if is_node || [ -e /var/lib/kubelet/config.yaml ] || [ -e /etc/kubernetes/pki/ca.crt ]; then
        reset_node
    fi
    rm -f /var/lib/kubelet/config.yaml
    forget_pod_network
}

lock
[ "$(cat /etc/machine-id)" = "$MACHINE_ID" ] || fail "it is another machine than the one that was examined"
case $ACTION in
start_services | restart_kubelet | drop_pod_subnet | restart_control_plane | readdress | renew_credentials | stop_api_server | reset) $ACTION ;;
*) fail "there is no action $ACTION" ;;
esac
