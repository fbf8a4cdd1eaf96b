# shellcheck shell=sh
# Tells whose host this is, and changes nothing. MACHINE_ID is set for an imported node.
: "${MACHINE_ID?}"

tell machine-id "$(cat /etc/machine-id 2>/dev/null)"
tell occupant "$(occupant_name)"
for trace in /etc/kubernetes/manifests/kube-apiserver.yaml /etc/kubernetes/manifests/etcd.yaml /etc/etcd.env; do
    [ ! -e "$trace" ] || tell quorum "$trace"
done
! has_credentials || tell credentials yes

if [ -n "$MACHINE_ID" ]; then
    if is_the_imported_node && { is_node || [ -e /var/lib/kubelet/config.yaml ]; }; then
        tell state ours
    elif ! is_the_imported_node && { [ -e "$RECORD" ] || is_node; }; then
        tell state other
    fi
elif is_ours && keeps_name; then
    if [ -e "$PLAYED" ]; then tell state played; else tell state ours; fi
elif [ -e "$RECORD" ]; then
    tell state other
elif is_node; then
    tell state unrecorded
fi
