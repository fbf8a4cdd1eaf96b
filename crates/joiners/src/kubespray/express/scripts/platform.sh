# shellcheck shell=sh
# Tells what a new host must have in common with its sibling.

is_active() {
    systemctl is-active --quiet "$1" 2>/dev/null
}

# installed PACKAGE...: prints those that are.
installed() {
    if have dpkg-query; then
        # shellcheck disable=SC2016 # These are dpkg's fields.
        dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null | sed -n 's/^installed //p'
    elif have rpm; then
        rpm -q --qf 'installed %{NAME}\n' "$@" 2>/dev/null | sed -n 's/^installed //p'
    fi
}

# Kubespray edits other files under each of these.
resolver=resolv.conf
! is_active systemd-resolved || resolver="$resolver, systemd-resolved"
! is_active NetworkManager || resolver="$resolver, NetworkManager"
! { have resolvconf && [ -d /etc/resolvconf/resolv.conf.d ]; } || resolver="$resolver, resolvconf"
! { [ -e /etc/dhcp/dhclient.conf ] || [ -e /etc/dhclient.conf ]; } || resolver="$resolver, dhclient"
cgroups=1
[ ! -e /sys/fs/cgroup/cgroup.controllers ] || cgroups=2

# shellcheck source=/dev/null
tell platform "system=$(. /etc/os-release && echo "${ID:-} ${VERSION_ID:-}")"
tell platform "architecture=$(uname -m)"
# Updates move hosts of one image apart within a series. Modules are checked one by one.
tell platform "kernel=$(uname -r | cut -d . -f 1,2)"
tell platform "cgroup version=$cgroups"
# Only a reboot turns it on or off. Between its other modes, the host is switched.
selinux=$(getenforce 2>/dev/null || echo Disabled)
if [ "$selinux" = Disabled ]; then tell platform SELinux=off; else tell platform SELinux=on; fi
tell selinux "$selinux"
tell platform "resolver=$resolver"
