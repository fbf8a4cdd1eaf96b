# shellcheck shell=sh
# api PATH [OPTION...]: asks the API server, as the pod's service account.
api() {
    account=/var/run/secrets/kubernetes.io/serviceaccount path=$1
    shift
    curl -fsS --connect-timeout 3 --cacert $account/ca.crt --oauth2-bearer "$(cat $account/token)" "$@" \
        "https://${API:?}/api/v1/$path"
}
