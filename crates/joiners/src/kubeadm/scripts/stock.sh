# shellcheck shell=sh
# On a control-plane host: its static pods, and those that kubeadm alone would write there.
: "${CONFIGURATION?}"

work=$(mktemp -d /run/poolkeeper-compare.XXXXXX)
trap 'rm -rf "$work"' EXIT
address=$(flag kube-apiserver advertise-address)
name=$(certified_name)
: "${name:=$(hostname)}"

# write_config [VERSION]: the cluster's configuration, as for a first host at this address.
write_config() {
    cat >"$work/config" <<END
$(printf '%s\n' "$CONFIGURATION" | sed "${1:+s/^kubernetesVersion:.*/kubernetesVersion: v$1/}")
---
$(printf '%s\n' "$CONFIGURATION" | grep '^apiVersion:')
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "$address"}
nodeRegistration: {name: "$name", criSocket: "${CRI_SOCKET:-unix:///unused}"}
END
}

# write_stock KUBEADM FOLDER [VERSION]
write_stock() {
    write_config "${3:-}"
    write_stock_from "$work/config" "$1" "$2"
}

# write_stock_from CONFIGURATION_FILE KUBEADM FOLDER
write_stock_from() {
    source=$1
    shift
    export KUBEADM_INIT_DRYRUN_DIR="$work/dry-run"
    mkdir "$KUBEADM_INIT_DRYRUN_DIR"
    quietly "$1" init phase control-plane all --dry-run --config "$source" || fail "kubeadm cannot write its manifests"
    [ ! -e "$MANIFESTS/etcd.yaml" ] || quietly "$1" init phase etcd local --dry-run --config "$source" ||
        fail "kubeadm cannot write etcd's manifest"
    mkdir -p "$2"
    find "$KUBEADM_INIT_DRYRUN_DIR" -name '*.yaml' -exec mv {} "$2" \;
    rm -r "$KUBEADM_INIT_DRYRUN_DIR"
}

# tell_pods KEY FOLDER. The kubelet reads every file there whose name does not begin with a dot.
tell_pods() {
    for file in "$2"/*; do
        [ ! -f "$file" ] || tell "$1" "$(base64 -w 0 "$file") ${file##*/}"
    done
}
