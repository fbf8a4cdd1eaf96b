# shellcheck shell=sh
# On a control-plane host, after stock.sh: tells what a new host must be like.

[ -n "${address?}" ] || fail "it runs no API server"
tell address "$address"
tell name "${name?}"
write_stock kubeadm "${work?}/stock"
tell_pods stock "$work/stock"
tell_pods manifest "$MANIFESTS"
for unit in keepalived haproxy pacemaker ucarp; do
    ! systemctl is-active --quiet $unit || tell service $unit
done
