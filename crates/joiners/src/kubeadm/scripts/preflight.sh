# shellcheck shell=sh
# Gathers facts for the preflight, and changes nothing. It may run without root.
: "${API_HOST?}" "${API_PORT?}"

tell clock "$(date +%s)"
lock_if_used

tell kernel "$(uname -s)"
tell machine "$(uname -m)"
tell system "$(sed -n 's/^PRETTY_NAME=//p' /etc/os-release 2>/dev/null | tr -d '"')"
[ ! -d /run/systemd/system ] || tell has systemd
[ ! -e /sys/fs/cgroup/cgroup.controllers ] || tell has cgroup2
tell memory "$(sed -n 's/^MemTotal: *\([0-9]*\).*/\1/p' /proc/meminfo 2>/dev/null)"
tell swap "$(sed -n 's/^SwapTotal: *\([0-9]*\).*/\1/p' /proc/meminfo 2>/dev/null)"
tell_disks /var/lib/kubelet /var/lib/containerd
if [ ! -d /var/lib/kubelet ] || [ ! -d /var/lib/containerd ]; then tell_disks /var/lib; fi

for tool in apt-get conntrack crictl curl dnf flock gzip ip iptables sha256sum tar timeout wget yum; do
    ! have $tool || tell has $tool
done
for tool in containerd runc; do
    ! $tool --version >/dev/null 2>&1 || tell has $tool
done
[ ! -x /opt/cni/bin/loopback ] || tell has cni
[ ! -S "${CRI_SOCKET#unix://}" ] || tell has socket
tell kubelet "$(kubelet_version)"
tell kubeadm "$(kubeadm_version)"

if is_ours && keeps_name; then
    if has_credentials; then tell state joined; else tell state begun; fi
elif [ -e "$RECORD" ] || is_node; then
    tell state other
    tell occupant "$(occupant_name)"
elif [ -e /etc/kubernetes/pki/ca.crt ] || [ -e /etc/kubernetes/bootstrap-kubelet.conf ]; then
    tell state leftovers
fi

if have bash && have timeout; then
    # shellcheck disable=SC2016 # The inner shell gets the address as arguments, not as code.
    if ! cause=$(timeout 4 bash -c 'exec 3<>"/dev/tcp/$1/$2"' bash "$API_HOST" "$API_PORT" 2>&1); then
        cause=$(printf '%s\n' "$cause" | sed -n '1s/.*: //p')
        tell unroutable "${cause:-no answer in 4 s}"
    fi
fi
