# shellcheck shell=sh
# What the joiners' scripts share: the host's lock, its record, and undoing a join.
: "${MARK?}" "${NAME?}" "${CRI_SOCKET?}"

# One line, "CLUSTER MACHINE NAME". It is written before anything else changes, and removed last.
export RECORD=/var/lib/poolkeeper/node
# A playbook has run to its end for the machine in the record.
export PLAYED=/var/lib/poolkeeper/played
# What an express join has to undo, and a digest of the variables that the node was set up with.
export EXPRESS=/var/lib/poolkeeper/express
export VARIABLES=/var/lib/poolkeeper/variables
# The files that Kubespray writes anew in an upgrade, copies of those that were edited by hand, and a
# mark of when an upgrade last wrote them.
export SETTINGS='/etc/kubernetes/kubelet-config.yaml /etc/kubernetes/kubelet.env
    /etc/systemd/system/kubelet.service /etc/containerd/config.toml'
export EDITED=/var/lib/poolkeeper/edited
export SETTINGS_WRITTEN=/var/lib/poolkeeper/settings-written
export DOWNLOADS=/var/lib/poolkeeper/downloads
# For a control-plane host: the files that it was given, kubeadm's patches for its join, the static
# pods that start after that, and the key that opens what a peer has sealed.
export CARRIED=/var/lib/poolkeeper/carried
export PATCHES=/var/lib/poolkeeper/patches
export LATER_PODS=/var/lib/poolkeeper/static-pods
export SEAL_KEY=/run/poolkeeper-seal.key
export JOIN_FILE=/run/poolkeeper-join.yaml
# The pool's kubelet settings, under a name that sorts after any other drop-in's, and what keeps them
# at the end of the unit's command.
export KUBELET_DROP_IN=/etc/systemd/system/kubelet.service.d/zz-poolkeeper.conf
export KUBELET_FLAGS_SCRIPT=${KUBELET_DROP_IN%.conf}.sh
export SYSCTL_FILE=/etc/sysctl.d/99-poolkeeper.conf
export MODULES_FILE=/etc/modules-load.d/poolkeeper.conf
lock_file=/run/poolkeeper.lock
certificate=/var/lib/kubelet/pki/kubelet-client-current.pem

# A script goes on when its engine is killed, so the next one waits here for it.
wait_for_lock() {
    flock -n 9 && return
    tell progress "waiting for earlier work that is still running on the host"
    flock -w 900 9 || fail "earlier work has held $lock_file for 15 minutes; see what it is with: lslocks"
}

lock() {
    [ -e $lock_file ] || (umask 077 && : >>$lock_file)
    exec 9<$lock_file
    wait_for_lock
}

# For a script that must write nothing.
lock_if_used() {
    [ -r $lock_file ] || return 0
    exec 9<$lock_file
    wait_for_lock
}

# Shows a command's last words only if it fails. The command is not cut off by a lost connection,
# and no daemon that it starts inherits the lock.
quietly() {
    said=$("$@" 2>&1 9<&-) && return
    printf '%s\n' "$said" | tail -n 8
    return 1
}

# Debian writes its file for a new kernel only where unattended-upgrades is installed.
needs_reboot() {
    [ -e /run/reboot-required ] ||
        find /boot -maxdepth 1 -name 'vmlinuz-*' -newerct "@$(sed -n 's/^btime //p' /proc/stat)" 2>/dev/null | grep -q . ||
        { have dnf && timeout 20 dnf --disablerepo='*' needs-restarting -r 2>&1 | grep -q 'Reboot is required'; }
}

# await SECONDS COMMAND...: PAUSE is the time between its tries.
await() {
    deadline=$(($(date +%s) + $1))
    shift
    until "$@" >/dev/null 2>&1 9<&-; do
        [ "$(date +%s)" -lt $deadline ] || return 1
        sleep "${PAUSE:-0.1}"
    done
}

# apt-get waits for dpkg's lock, and not for that of its lists, which apt-daily holds on a new machine.
# shellcheck disable=SC2120 # Its options are optional.
apt_update() {
    tries=60
    until said=$(apt-get -q "$@" update 2>&1 9<&-); do
        tries=$((tries - 1))
        case $tries:$said in
        [1-9]*'Could not get lock'*) tell progress "waiting for another apt to end" && sleep 5 ;;
        *) printf '%s\n' "$said" | tail -n 8 && return 1 ;;
        esac
    done
}

# tell_disks FOLDER...: for each that exists, its free blocks, their size, its inodes and the free ones.
tell_disks() {
    for folder; do
        [ ! -d "$folder" ] || tell disk "$(stat -f -c '%a %S %c %d' "$folder") $folder"
    done
}

# put FILE TEXT [MODE]: fails, and writes nothing, if the file has this text already.
put() {
    [ ! -f "$1" ] || [ "$(cat "$1")" != "$(printf '%s' "$2")" ] || return 1
    { mkdir -p "${1%/*}" && (umask 077 && printf '%s\n' "$2" >"$1.new") &&
        chmod "${3:-644}" "$1.new" && mv "$1.new" "$1"; } || fail "cannot write $1"
}

# Unlike `put`, it keeps the text's last line breaks.
write_exactly() {
    (umask 077 && printf '%s' "$2" >"$1.new") && mv "$1.new" "$1"
}

is_ours() {
    [ -e $RECORD ] && [ "$(cut -d ' ' -f 1,2 $RECORD)" = "$MARK" ]
}

is_node() {
    for trace in /etc/kubernetes/kubelet.conf /var/lib/kubelet/kubeconfig \
        /var/lib/rancher/k3s/agent/kubelet.kubeconfig /var/lib/rancher/rke2/agent/kubelet.kubeconfig; do
        [ ! -e "$trace" ] || return 0
    done
    return 1
}

# The kubelet writes kubelet.conf before it has been given its certificate.
has_credentials() {
    [ -e /etc/kubernetes/kubelet.conf ] && [ -e $certificate ]
}

start_later_pods() {
    [ ! -d $LATER_PODS ] || find $LATER_PODS -type f -exec mv {} /etc/kubernetes/manifests \;
    rm -rf $LATER_PODS $PATCHES
}

# The Node that the kubelet's certificate is for, where that can be told.
certified_name() {
    openssl x509 -in $certificate -noout -subject -nameopt RFC2253 2>/dev/null |
        sed -n 's/.*CN=system:node:\([^,]*\).*/\1/p'
}

# Fails if someone has since made the host another node.
keeps_name() {
    certified=$(certified_name)
    [ "${certified:-$NAME}" = "$NAME" ]
}

require_its_node() {
    { [ "$(cat /etc/machine-id)" = "${MACHINE_ID?}" ] && keeps_name; } || fail "it is not the machine that its Node reports"
}

is_the_imported_node() {
    # Clones share a machine ID, and a host keeps its own when it becomes another node.
    [ "$(cat /etc/machine-id)" = "${MACHINE_ID?}" ] && keeps_name &&
        { [ ! -e "$RECORD" ] || [ "$(cut -d ' ' -f 3 "$RECORD")" = "$NAME" ]; }
}

occupant_name() {
    certified=$(certified_name)
    [ -n "$certified" ] || [ ! -e $RECORD ] || certified=$(cut -d ' ' -f 3 $RECORD)
    printf '%s' "$certified"
}

# kubelet_version and kubeadm_version print nothing for a program that is missing or does not run.
kubelet_version() {
    kubelet --version 2>/dev/null | sed -n 's/^Kubernetes v\([0-9.]*\).*/\1/p'
}

kubeadm_version() {
    kubeadm version -o short 2>/dev/null | sed -n 's/^v\([0-9.]*\).*/\1/p'
}

stop_kubelet() {
    systemctl stop kubelet 2>/dev/null || ! systemctl is-active --quiet kubelet ||
        fail "the kubelet does not stop; see: systemctl status kubelet"
}

require_no_later_command() {
    for other in $(systemctl show --property DropInPaths --value kubelet); do
        [ "$(printf '%s\n' "${other##*/}" "${KUBELET_DROP_IN##*/}" | LC_ALL=C sort | tail -n 1)" != "${KUBELET_DROP_IN##*/}" ] || continue
        ! grep -q '^ *ExecStart *=' "$other" ||
            fail "$other sets the kubelet's command after the pool's settings; rename it to sort before ${KUBELET_DROP_IN##*/}, and run systemctl daemon-reload"
    done
}

forget_kubelet_flags() {
    [ ! -e $KUBELET_DROP_IN ] || { rm -f $KUBELET_DROP_IN "$KUBELET_FLAGS_SCRIPT" && quietly systemctl daemon-reload; }
}

# Only kubeadm empties /var/lib/kubelet, since it first unmounts the volumes below it.
reset_node() {
    stop_kubelet
    forget_kubelet_flags
    if have kubeadm; then
        quietly timeout 240 kubeadm reset --force ${CRI_SOCKET:+--cri-socket "$CRI_SOCKET"} ||
            fail "kubeadm reset failed"
    fi
    rm -rf $JOIN_FILE /var/lib/kubelet/pki /etc/kubernetes/pki/ca.crt \
        /etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/kubelet.conf
}

# The next node here gets another pod subnet, and the bridge plugin refuses a bridge that has the
# old one's address. Only the names that network add-ons make for themselves are touched.
forget_pod_network() {
    for link in cni0 kube-bridge flannel.1 flannel-v6.1 kube-ipvs0; do
        [ ! -e /sys/class/net/$link ] || ip link delete $link || tell progress "could not delete the link $link"
    done
    rm -rf /var/lib/cni/flannel /run/flannel/subnet.env
    # Address leases are kept by network. Podman's networks are none of ours.
    [ ! -d /var/lib/cni/networks ] ||
        find /var/lib/cni/networks -mindepth 1 -maxdepth 1 ! -name 'podman*' -exec rm -rf {} +
}
