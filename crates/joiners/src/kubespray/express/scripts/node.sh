# shellcheck shell=sh
# read_own_node SERVER: prints the host's Node, as its kubelet may read it.

read_own_node() {
    own=/var/lib/kubelet/pki/kubelet-client-current.pem
    curl --silent --fail --globoff --noproxy '*' --max-time 5 --cacert /etc/kubernetes/ssl/ca.crt \
        --cert $own --key $own "$1/api/v1/nodes/${NAME?}"
}
