# shellcheck shell=sh
# On a control-plane host: tells its static pods, and those that kubeadm alone would write there.
: "${CONFIGURATION?}"

work=$(mktemp -d /run/poolkeeper-compare.XXXXXX)
trap 'rm -rf "$work"' EXIT
address=$(flag kube-apiserver advertise-address)
name=$(certified_name)
[ -n "$address" ] || fail "it runs no API server"
tell address "$address"
tell name "${name:=$(hostname)}"

cat >"$work/config" <<END
$CONFIGURATION
---
$(printf '%s\n' "$CONFIGURATION" | grep '^apiVersion:')
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "$address"}
nodeRegistration: {name: "$name", criSocket: "unix:///unused"}
END
export KUBEADM_INIT_DRYRUN_DIR="$work"
quietly kubeadm init phase control-plane all --dry-run --config "$work/config" || fail "kubeadm cannot write its manifests"
[ ! -e "$MANIFESTS/etcd.yaml" ] || quietly kubeadm init phase etcd local --dry-run --config "$work/config" ||
    fail "kubeadm cannot write etcd's manifest"
find "$work" -name '*.yaml' | while read -r file; do
    tell stock "$(base64 -w 0 "$file") ${file##*/}"
done
# The kubelet reads every file there whose name does not begin with a dot.
for file in "$MANIFESTS"/*; do
    [ ! -f "$file" ] || tell manifest "$(base64 -w 0 "$file") ${file##*/}"
done
for unit in keepalived haproxy pacemaker ucarp; do
    ! systemctl is-active --quiet $unit || tell service $unit
done
