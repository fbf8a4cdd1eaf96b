# shellcheck shell=sh
# Calls etcd's JSON gateway with this host's own certificate, since few hosts have etcdctl.

have curl || fail "it has no curl"
if [ -e "$ETCD_ENV" ]; then
    ca=$(etcd_setting ETCDCTL_CACERT) cert=$(etcd_setting ETCDCTL_CERT) key=$(etcd_setting ETCDCTL_KEY)
elif [ -e "$MANIFESTS/etcd.yaml" ]; then
    ca=$(flag etcd trusted-ca-file)
    cert=${ca%/*}/healthcheck-client.crt key=${ca%/*}/healthcheck-client.key
elif [ -e "$MANIFESTS/kube-apiserver.yaml" ]; then
    ca=$(flag kube-apiserver etcd-cafile) cert=$(flag kube-apiserver etcd-certfile) key=$(flag kube-apiserver etcd-keyfile)
else
    fail "it runs neither etcd nor an API server"
fi

# ask SECONDS URL [BODY]
ask() {
    curl -sS --globoff --noproxy '*' --connect-timeout 2 --max-time "$1" --cacert "$ca" --cert "$cert" --key "$key" \
        ${3:+--data "$3"} --url "$2"
}

# Each line of CALLS is "URL [BODY]". All are made at once, and each answer is told with its number.
make_calls() {
    number=0
    printf '%s\n' "${CALLS?}" | {
        while read -r url body; do
            tell answer "$number $(ask "${SECONDS_EACH?}" "$url" "$body" 2>&1 | tr -d '\n' | cut -c 1-4000)" &
            number=$((number + 1))
        done
        wait
    }
}

tell_endpoints() {
    tell endpoints "$(flag etcd advertise-client-urls),$(etcd_setting ETCD_ADVERTISE_CLIENT_URLS),$(flag kube-apiserver etcd-servers)"
    tell peers "$(flag etcd initial-cluster),$(etcd_setting ETCD_INITIAL_CLUSTER)"
}
