#!/bin/bash
# Powers a host on, from inside the lab: joins the cgroups given as arguments, plugs the host into the
# bridge, and leaves its process 1 running.
set -euo pipefail
: "${DISK:?}" "${NAME:?}" "${MAC:?}" "${ADDRESS:?}" "${GATEWAY:?}"

if [ "$1" != --in-new-network ]; then
    for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done
    exec unshare --net bash "$0" --in-new-network
fi

ip link add eth0 address "$MAC" type veth peer name "$NAME" netns 1
nsenter --target 1 --net ip link set "$NAME" master br0 up
ip link set lo up
ip address add "$ADDRESS/24" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY"
# A new namespace inherits the machine's value, and a bare host does not forward.
echo 0 >/proc/sys/net/ipv4/ip_forward

cd "$DISK"
exec setsid --fork unshare --mount --pid --uts --ipc --cgroup --fork bash "${0%/*}/host-init.sh"
