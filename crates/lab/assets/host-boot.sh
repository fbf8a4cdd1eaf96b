#!/bin/bash
# Powers a host on, from inside the lab: joins the cgroups given as arguments, plugs the host into the
# bridge, and leaves its process 1 running. What waits for that process is in the host's cgroups too,
# so a host is on throughout a reboot, and a power cut ends the reboot.
set -euo pipefail
: "${DISK:?}" "${NAME:?}" "${MAC:?}" "${ADDRESS:?}" "${GATEWAY:?}"

plug_in() {
    ip link add eth0 address "$MAC" type veth peer name "$NAME" netns 1
    nsenter --target 1 --net ip link set "$NAME" master br0 up
    ip link set lo up
    ip address add "$ADDRESS/24" dev eth0
    ip link set eth0 up
    ip route add default via "$GATEWAY"
    # A new namespace inherits the machine's value, and a bare host does not forward.
    echo 0 >/proc/sys/net/ipv4/ip_forward
}

# Runs the host until it ends, and starts it again in new namespaces if it asked for that.
run() {
    local status=0
    cd "$DISK"
    unshare --mount --pid --uts --ipc --cgroup --fork bash "${0%/*}/host-init.sh" || status=$?
    # A closing socket can keep the old network for minutes. The host may have deleted the link itself.
    nsenter --target 1 --net ip link delete "$NAME" || true

    # In a PID namespace, reboot(2) only kills process 1: as if by SIGHUP for a restart, and by SIGINT
    # for a halt. unshare then dies of the same signal.
    if ((status != 128 + $(kill -l HUP))); then exit; fi
    echo "$NAME reboots"
    # The last processes may take a moment to leave their cgroups.
    until find "$@" -mindepth 1 -type d -delete; do sleep 0.1; done
    exec unshare --net bash "$0" --reboot "$@"
}

case $1 in
--first-boot)
    plug_in
    exec setsid --fork bash "$0" --run "${@:2}"
    ;;
--run)
    run "${@:2}"
    ;;
--reboot)
    plug_in
    run "${@:2}"
    ;;
*)
    for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done
    exec unshare --net bash "$0" --first-boot "$@"
    ;;
esac
