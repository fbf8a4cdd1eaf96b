# shellcheck shell=sh
# Gives a host its packages, the archive on descriptor 3 and the kernel's settings, and starts containerd.
: "${PACKAGES?}" "${MODULES?}" "${SYSCTLS?}" "${HOSTS_ENTRY?}" "${ALLOWS_SWAP?}" "${SELINUX?}"

# shellcheck disable=SC2086 # PACKAGES is a list of checked names.
install_packages() {
    if have apt-get; then
        export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
        set -- apt-get -y -q -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold
        # An earlier attempt may have been cut off in the middle of dpkg.
        quietly dpkg --configure -a --force-confold || true
        apt_update && quietly "$@" install $PACKAGES
    elif have dnf; then
        quietly dnf install -y $PACKAGES
    elif have zypper; then
        quietly zypper --non-interactive install $PACKAGES
    else
        quietly yum install -y $PACKAGES
    fi
}

turn_swap_off() {
    [ ! -f /etc/fstab ] || ! grep -qE '^[^#]*\sswap\s' /etc/fstab || sed -i -E 's/^[^#]*\sswap\s/# &/' /etc/fstab
    quietly systemctl mask --no-reload swap.target
    [ "$(wc -l </proc/swaps)" -le 1 ] || quietly swapoff -a
}

# Into the file that Kubespray uses, where it then finds them as it would write them.
set_sysctls() {
    mkdir -p /etc/sysctl.d
    file=$(readlink -f /etc/sysctl.d/99-sysctl.conf)
    : >>"$file"
    others=$(printf '%s\n' "$SYSCTLS" | awk -F = 'NR == FNR { ours[$1]; next }
        { key = $1; gsub(/[ \t]/, "", key) } !(key in ours)' - "$file")
    printf '%s\n' ${others:+"$others"} "$SYSCTLS" >"$file"
    quietly sysctl -e -p "$file"
}

if [ -n "$PACKAGES" ]; then
    tell progress "installing $PACKAGES"
    install_packages 3<&- || fail "cannot install $PACKAGES"
fi
case $SELINUX in
permissive | enforcing)
    quietly setenforce "$SELINUX" || fail "cannot make SELinux $SELINUX"
    [ ! -f /etc/selinux/config ] || sed -i "s/^SELINUX=.*/SELINUX=$SELINUX/" /etc/selinux/config
    ;;
esac
getent group kube-cert >/dev/null || groupadd --system kube-cert
getent passwd kube >/dev/null ||
    useradd --system --no-create-home --gid kube-cert --shell /sbin/nologin --comment 'Kubernetes user' kube
tar --extract --preserve-permissions --same-owner --blocking-factor=512 --read-full-records --file - <&3
exec 3<&-
! have restorecon || restorecon -R /usr/local/bin /opt/cni /etc/kubernetes /etc/containerd /etc/systemd/system || true

[ -n "$ALLOWS_SWAP" ] || turn_swap_off || fail "cannot turn swap off"
for module in $MODULES; do
    options=
    [ "$module" != dummy ] || options=numdummies=0
    [ -d "/sys/module/$module" ] || quietly modprobe "$module" $options || fail "cannot load the module $module"
done
set_sysctls || fail "cannot apply the sysctls"
[ -z "$HOSTS_ENTRY" ] || getent hosts "${HOSTS_ENTRY#* }" >/dev/null || printf '%s\n' "$HOSTS_ENTRY" >>/etc/hosts
# It is to leave the cluster's own interfaces alone.
[ ! -e /etc/NetworkManager/conf.d/k8s.conf ] || quietly systemctl try-reload-or-restart NetworkManager

quietly systemctl enable containerd kubelet || fail "cannot enable containerd and the kubelet"
quietly systemctl restart containerd || fail "containerd does not start; see: journalctl -u containerd"
