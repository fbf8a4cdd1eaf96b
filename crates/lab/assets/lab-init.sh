#!/bin/bash
# Process 1 of a lab. It owns the network, and every host ends when it does.
set -euo pipefail
lifetime=$1 state=$2 gateway=$3

# /proc is still the machine's, so this is the id by which the machine knows this process.
read -r pid _ </proc/self/stat
mount -t proc proc /proc

ip link set lo up
# Fixed MAC addresses keep ARP caches right when a host is made again.
ip link add br0 address 02:77:00:00:00:01 type bridge
ip address add "$gateway/24" dev br0
ip link set br0 up

# These are per network namespace. The lab has no route out, and says so at once.
cd /proc/sys/net/ipv4
echo 1 >ip_forward
echo 0 | tee icmp_ratelimit icmp_ratemask conf/{all,br0}/send_redirects >/dev/null
cd /

echo "$pid"
exec >/dev/null
if [ "$lifetime" = attached ]; then
    # Standard input closes when the owner dies, however it dies.
    read -r _ || true
else
    while [ -d "$state" ]; do sleep 2; done
fi
