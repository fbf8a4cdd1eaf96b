#!/bin/sh
# The lab's network add-on. Like flannel, it joins the nodes' pod subnets by VXLAN, and keeps this
# node's subnet in /run, where its CNI plugin reads it.
set -eu
: "${NODE:?}" "${POD_NETWORK:?}"
# shellcheck source=api.sh
. /api.sh
link=flannel.1

# A node's link has an address that follows from its subnet, so no node has to publish one.
mac_of() {
    printf '02:f1:00:00:00:%02x' "$(echo "$1" | cut -d . -f 3)"
}

configure() {
    echo "SUBNET=$1" >/run/flannel/subnet.new
    mv /run/flannel/subnet.new /run/flannel/subnet.env
    ip link set $link address "$(mac_of "$1")"
    ip address replace "${1%/*}/32" dev $link
    cp /cni-plugin /opt/cni/bin/.lab-network
    mv /opt/cni/bin/.lab-network /opt/cni/bin/lab-network
    echo '{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "lab-network"}]}' >/etc/cni/net.d/.lab
    mv /etc/cni/net.d/.lab /etc/cni/net.d/10-lab.conflist
}

route() {
    ip neighbour replace "${1%/*}" lladdr "$(mac_of "$1")" dev $link nud permanent
    bridge fdb replace "$(mac_of "$1")" dev $link dst "$2" self permanent
    ip route replace "$1" via "${1%/*}" dev $link onlink
}

# A line "EVENT NAME SUBNET ADDRESS" for each change that matters.
watch_nodes() {
    api 'nodes?watch=1' --no-buffer --keepalive-time 5 | awk '
        function after(start) {
            return match($0, start "\"[^\"]*") ? substr($0, RSTART + length(start) + 1, RLENGTH - length(start) - 1) : ""
        }
        {
            name = after("\"name\":"); subnet = after("\"podCIDR\":")
            news = (after("\"type\":") == "DELETED" ? "gone" : "there") " " name " " subnet " " after("\"InternalIP\",\"address\":")
            if (subnet && known[name] != news) { print news; fflush() }
            known[name] = news
        }'
}

trap 'exit 0' TERM
[ -e /sys/class/net/$link ] || ip link add $link type vxlan id 1 dstport 8472 dev eth0 nolearning
ip link set $link up
nft -f - <<END
table ip lab-network
flush table ip lab-network
table ip lab-network {
    chain out {
        type nat hook postrouting priority srcnat
        ip saddr $POD_NETWORK ip daddr != $POD_NETWORK masquerade
    }
}
END

# Changing the link's address empties its neighbours, so this node comes first.
until subnet=$(api "nodes/$NODE" | sed -n 's/.*"podCIDR": *"\([^"]*\)".*/\1/p') && [ -n "$subnet" ]; do
    sleep 1
done
configure "$subnet"
while :; do
    watch_nodes | while read -r event name subnet address; do
        if [ "$event" = gone ]; then
            ip route delete "$subnet" || true
        elif [ "$name" != "$NODE" ]; then
            route "$subnet" "$address" || true
        fi
    done &
    wait $! || true
    sleep 1
done
