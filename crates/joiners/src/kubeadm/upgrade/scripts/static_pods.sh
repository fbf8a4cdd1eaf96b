# shellcheck shell=sh
# Restarts a host's static pods together. kubeadm takes them one by one, and stops etcd under a
# running API server, whose requests then hang.
#
# When a manifest changes, the kubelet stops the old pod and looks at the new one again only 10 to 15
# seconds later. So each is written twice: first with a label, which stops the old pod, and without
# it once that has gone, which starts the new one at once. At no time is a manifest missing.
: "${VERSION?}" "${RESTART_LABEL?}"

# As long as kubeadm gives a pod.
PATIENCE=300
# Each look starts several programs, while the pods need the processor.
export PAUSE=0.5
clients='kube-controller-manager kube-scheduler'

# put_pod PROGRAM, from standard input. The kubelet ignores a name with a leading dot.
put_pod() {
    (umask 077 && cat >"${MANIFESTS?}/.$1.new")
    sync "$MANIFESTS/.$1.new"
    mv "$MANIFESTS/.$1.new" "$MANIFESTS/$1.yaml"
}

# stop_pods FOLDER PROGRAM...: only those that the folder changes. It leaves their processes in `stopping`.
stop_pods() {
    from=$1 stopping=
    shift
    for program; do
        { [ -s "$from/$program.yaml" ] && ! cmp -s "$from/$program.yaml" "$MANIFESTS/$program.yaml"; } || continue
        stopping="$stopping $(processes_of "$program")"
        sed "s|^  labels:\$|&\\n    $RESTART_LABEL: \"true\"|" "$from/$program.yaml" | put_pod "$program"
    done
}

# start_pods FOLDER PROGRAM...
start_pods() {
    from=$1
    shift
    for program; do
        [ ! -s "$from/$program.yaml" ] || put_pod "$program" <"$from/$program.yaml"
    done
}

# The kernel keeps 15 letters of a name.
processes_of() {
    own_processes "$(printf %.15s "$1")"
}

have_ended() {
    for process in $1; do
        [ ! -e "/proc/$process" ] || return 1
    done
}

# The kubelet needs a moment more to clear a pod away. Going on too soon costs only its pause.
await_end() {
    await 90 have_ended "$1" || true
    sleep 2
}

# 7 is curl's status for a refused connection.
api_server_is_closed() {
    api_server_is_ready
    [ $? = 7 ]
}

# restart_pods FOLDER
restart_pods() {
    stop_pods "$1" kube-apiserver
    api_server=$stopping
    [ -z "$api_server" ] || await 90 api_server_is_closed || true
    # shellcheck disable=SC2086 # It is a list of names.
    stop_pods "$1" etcd $clients
    await_end "$stopping"
    # shellcheck disable=SC2086
    start_pods "$1" etcd $clients
    await_end "$api_server"
    start_pods "$1" kube-apiserver
}

# is_healthy PROGRAM DEFAULT_PORT
is_healthy() {
    place=$(flag "$1" bind-address) port=$(flag "$1" secure-port)
    case $place in '' | 0.0.0.0) place=127.0.0.1 ;; ::) place='[::1]' ;; *:*) place="[$place]" ;; esac
    curl -fsk -o /dev/null --noproxy '*' --max-time 3 "https://$place:${port:-$2}/healthz"
}

etcd_is_healthy() {
    [ -e "$MANIFESTS/etcd.yaml" ] || return 0
    curl -fs -o /dev/null --noproxy '*' --max-time 3 "$(flag etcd listen-metrics-urls | cut -d , -f 1)/health"
}

pods_are_healthy() {
    etcd_is_healthy && api_server_is_ready && is_healthy kube-controller-manager 10257 && is_healthy kube-scheduler 10259
}

ask_api() {
    kubectl --kubeconfig /etc/kubernetes/admin.conf --cache-dir "${work?}/cache" --request-timeout 5s \
        --namespace kube-system "$@" 2>/dev/null 9<&-
}

# A line "PROGRAM HOLDER" for each that leads the cluster from this host.
own_leases() {
    # shellcheck disable=SC2086 # It is a list of names.
    ask_api get leases $clients --output 'jsonpath={range .items[*]}{.metadata.name} {.spec.holderIdentity}{"\n"}{end}' |
        grep -F " ${NAME?}_" || true
}

# release_leases LINES, whose holders have ended. The cluster would have no controllers until they lapse.
release_leases() {
    printf '%s\n' "$1" | while read -r program holder; do
        [ -z "$holder" ] || ask_api patch lease "$program" --type json --patch "[
            {\"op\": \"test\", \"path\": \"/spec/holderIdentity\", \"value\": \"$holder\"},
            {\"op\": \"replace\", \"path\": \"/spec/holderIdentity\", \"value\": \"\"}]" >/dev/null </dev/null || true
    done
}

# mirror_pods_are_at VERSION
mirror_pods_are_at() {
    images=$(ask_api get pods --selector "tier=control-plane,!$RESTART_LABEL" --field-selector "spec.nodeName=$NAME" \
        --output 'jsonpath={.items[*].spec.containers[*].image}') || return 1
    for program in kube-apiserver $clients; do
        printf '%s \n' "$images" | grep -q "/${program}[^: ]*:v$1 " || return 1
    done
}

# can_watch_pods FOLDER: whether the checks pass on the pods that run now, and so can judge their successors.
can_watch_pods() {
    [ -d "$1/before" ] || { have kubectl && have curl && await 20 pods_are_healthy && await 20 mirror_pods_are_at '[^ ]*'; }
}

# Their logs go with the pods.
last_words_of_pods() {
    for program in etcd kube-apiserver $clients; do
        { [ -e "$MANIFESTS/$program.yaml" ] && [ -z "$(processes_of "$program")" ]; } || continue
        log=$(find /var/log/pods/kube-system_"$program-$NAME"_* -name '*.log' -newer "$MANIFESTS/$program.yaml" 2>/dev/null | sort -V | tail -n 1)
        words=$(cut -d ' ' -f 4- "${log:-/dev/null}" | grep . | tail -n 1 | cut -c -300)
        printf '; %s does not run%s' "$program" "${words:+, and last said: $words}"
    done
}

# put_pods_back FOLDER
put_pods_back() {
    fault="its new static pods were not healthy within 5 minutes$(last_words_of_pods)"
    restart_pods "$1"
    await $PATIENCE pods_are_healthy || fail "$fault; nor are the old ones, which are back from $1; see: poolkeeper doctor"
    rm -r "$1"
    fail "$fault; the old ones run again"
}

# replace_static_pods FOLDER, which has the kubeadm of VERSION and its patches.
replace_static_pods() {
    write_config "$VERSION"
    echo "patches: {directory: $1/patches}" >>"$work/config"
    write_stock_from "$work/config" "$1/kubeadm" "$work/next"
    # An upgrade renews only those of the pods that kubeadm restarts itself.
    quietly "$1/kubeadm" certs renew all --config "$work/config" || fail "kubeadm cannot renew its certificates"
    if [ ! -d "$1/before" ]; then
        cp -pRT "$MANIFESTS" "$1/before.new"
        sync --file-system "$1" /etc/kubernetes
        mv "$1/before.new" "$1/before"
    fi
    leases=$(own_leases) leaders=$(for program in $clients; do processes_of "$program"; done)
    restart_pods "$work/next"
    await $PATIENCE pods_are_healthy || put_pods_back "$1/before"
    rm -r "$1/before"
    ! have_ended "$leaders" || release_leases "$leases"
    # kubeadm tells by them whether it is time for the add-ons.
    await $PATIENCE mirror_pods_are_at "$VERSION" ||
        fail "its new static pods run, and the API does not show them; see: journalctl -u kubelet"
}
