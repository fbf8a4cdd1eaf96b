# shellcheck shell=sh
# Tells CoreDNS and kube-proxy as the kubeadm of the host's control plane writes them.

version=$(control_plane_version)
# Then this is a second attempt, and the add-ons may still be those of the version before.
[ "$version" != "${NEXT?}" ] || exit 0
program=$STAGED/$version/kubeadm
[ -e "$program" ] || program=kubeadm
# Up to 1.31 kubeadm prints them only without a configuration, and then insists on a default route.
# A host may have none, so it gets a network namespace of its own, with one that leads nowhere.
# shellcheck disable=SC2016 # They are the inner shell's.
print='ip link set lo up && ip address add 192.0.2.1/32 dev lo && ip route add default dev lo &&
    "$0" init phase addon "$1" --print-manifest --kubernetes-version "v$2" >"$3/$1"'
for add_on in coredns kube-proxy; do
    quietly unshare --net sh -c "$print" "$program" $add_on "$version" "${work?}" ||
        fail "kubeadm cannot show its $add_on"
    tell add-on "$(base64 -w 0 "$work/$add_on")"
done
