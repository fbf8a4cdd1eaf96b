# shellcheck shell=sh
# On a host that is to join the control plane: tells what it lacks of what cannot be carried to it.
# NEEDS has a line "KIND NAME" for each. With SEALS, it also makes a key for what will be.
: "${NEEDS?}" "${SEALS?}"

printf '%s\n' "$NEEDS" | while read -r kind name; do
    case $kind in
    service) systemctl is-active --quiet "$name" ;;
    interface) [ -e "/sys/class/net/$name" ] ;;
    socket | file) [ -e "$name" ] ;;
    esac || tell lacks "$kind $name"
done
# As kubeadm chooses it.
for family in -4 -6; do
    link=$(ip $family route show default | sed -n '1s/.* dev \([^ ]*\).*/\1/p')
    [ -z "$link" ] || ip $family -o address show dev "$link" scope global | awk '{ sub("/.*", "", $4); print "::address " $4; exit }'
done
if [ -n "$SEALS" ]; then
    have openssl || fail "it has no openssl, which the control plane's secrets need to travel sealed"
    umask 077
    certificate=$(openssl req -x509 -newkey rsa:2048 -nodes -keyout "$SEAL_KEY" -subj /CN=seal -days 1 2>/dev/null)
    tell seal "$(printf '%s\n' "$certificate" | base64 -w 0)"
fi
