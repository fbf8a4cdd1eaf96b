# shellcheck shell=sh
# On a new host: fails with the reason why it needs the playbook, or tells what it lacks. Changes nothing.
: "${ADDRESS?}" "${MODULES?}" "${PACKAGES?}" "${RESOLV_CONF?}"

have tar || fail "it has no tar"
for path in /etc/systemd/system/kubelet.service.d/*.conf /usr/lib/systemd/system/kubelet.service.d/*.conf; do
    [ ! -e "$path" ] || fail "its $path would override the kubelet's unit"
done
for module in $MODULES; do
    [ -d "/sys/module/$module" ] || modprobe --dry-run --quiet "$module" || fail "its kernel lacks the module $module"
done
[ -z "$RESOLV_CONF" ] || [ -e "$RESOLV_CONF" ] || fail "it lacks $RESOLV_CONF, which the kubelet is to read"

if [ -z "$ADDRESS" ]; then
    # As Ansible has it: the address of the default route. Nothing is sent.
    ADDRESS=$(ip -4 route get 192.0.2.1 2>/dev/null | sed -n 's/.* src \([0-9.]*\).*/\1/p')
fi
ip -o address show | grep -qF " $ADDRESS/" || fail "it does not have the address ${ADDRESS:-of a default route}"
tell address "$ADDRESS"
sed -n 's/^nameserver[[:space:]]*\([^[:space:]]*\).*/::name-server \1/p' /etc/resolv.conf 2>/dev/null || true

# shellcheck disable=SC2086 # It is a list of checked names.
present=" $(installed $PACKAGES | tr '\n' ' ') "
for package in $PACKAGES; do
    case $present in *" $package "*) ;; *) tell missing "$package" ;; esac
done
