# shellcheck shell=sh
# Tells how this host stands to the API's address. With HANDS_OVER, it first leaves that to the others.
: "${HOST?}" "${PORT?}" "${HANDS_OVER?}"

parked=/var/lib/poolkeeper/parked
address=$(getent ahosts "$HOST" | awk '{ print $1; exit }')
: "${address:=$HOST}"

# "ADDRESS/LENGTH dev LINK", while the host has it besides its own.
held() {
    [ "$address" != "$(flag kube-apiserver advertise-address)" ] || return 0
    ip -o address show scope global | awk -v "wanted=$address/" 'index($4, wanted) == 1 { print $4, "dev", $2 }'
}

answers() {
    case $address in *:*) place="[$address]" ;; *) place=$address ;; esac
    curl -sk -o /dev/null --noproxy '*' --max-time 2 "https://$place:$PORT/livez"
}

names_it() {
    grep -qsrwF -e "$address" -e "$HOST" "$@"
}

# The static pods that can take the address: those that name it, or whose own settings do.
pods=
for file in "$MANIFESTS"/*; do
    grep -qsE '^ *- kube-(apiserver|controller-manager|scheduler)$|^ *- etcd$' "$file" && continue
    grep -qsE 'NET_ADMIN|privileged"?: *true' "$file" || continue
    # shellcheck disable=SC2046 # A list of paths.
    ! names_it "$file" $(grep -oE '/etc/[A-Za-z0-9._/-]+' "$file" | grep -vE '^/etc/(kubernetes/?$|kubernetes/.*admin.conf|hosts)') ||
        pods="$pods ${file##*/}"
done
services=
! { systemctl is-active --quiet keepalived && names_it /etc/keepalived; } || services=keepalived
for keeper in $pods $services; do tell keeper "$keeper"; done
[ -z "$(held)" ] || tell holds yes
[ -z "$HANDS_OVER" ] || [ -z "$pods$services" ] || {
    lock
    # Should the others not take it, or the connection be lost, the address must not be left to nobody.
    trap 'for pod in $pods; do mv "$parked/$pod" "$MANIFESTS"; done; [ -z "$services" ] || systemctl enable --now $services' EXIT
    mkdir -p $parked
    for pod in $pods; do mv "$MANIFESTS/$pod" $parked; done
    [ -z "$services" ] || quietly systemctl disable --now $services
    waited=0 calm=0
    while [ $calm -lt 3 ]; do
        [ $waited -lt 60 ] || fail "no other host took $address within a minute, so this one keeps it"
        waited=$((waited + 1)) calm=$((calm + 1))
        # shellcheck disable=SC2046 # Three words.
        if [ -n "$(held)" ]; then
            calm=0
            [ $waited -lt 5 ] || ip address delete $(held)
        elif ! answers; then
            calm=0
        fi
        sleep 1
    done
    trap 'rm -rf $parked' EXIT
}
! answers || tell answers yes
