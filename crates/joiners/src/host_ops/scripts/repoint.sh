# shellcheck shell=sh
# Rewrites what names control-plane and etcd hosts here. All four are lists of words.
: "${GONE?}" "${SUCCESSOR?}" "${API_SERVERS?}" "${ETCD_SERVERS?}"

shared='function host(place) {
        sub(/^.*:\/\//, "", place); sub(/:[0-9]+[;\/]?$/, "", place); gsub(/[][]/, "", place); return place
    }
    function is_gone(place) { return index(" " gone " ", " " host(place) " ") }'

# rewrite FILE PROGRAM [WANTED]: fails if nothing changes. What used the file has yet to read it while
# its mark is in /run, which outlasts this script being cut off.
rewrite() {
    [ -f "$1" ] || return 1
    pending=/run/poolkeeper-changed-${1##*/}
    # The kubelet skips files that begin with a dot.
    draft=${1%/*}/.poolkeeper-draft
    { cp -p "$1" "$draft" && awk -v "gone=$GONE" -v "wanted=${3:-}" "$shared $2" "$1" >"$draft"; } ||
        fail "cannot write $draft"
    if [ "$(cat "$1")" = "$(cat "$draft")" ]; then
        rm "$draft"
        [ -e "$pending" ]
    else
        { : >"$pending" && sync "$draft" && mv "$draft" "$1"; } || fail "cannot write $1"
    fi
}

done_with() {
    rm -f "$pending"
    tell changed "$1"
}

# The first line of a proxy's servers is the pattern for those that are added.
# shellcheck disable=SC2016 # This is awk.
servers='function place() { return $2 ~ /:[0-9]+;$/ ? $2 : $3 }
    function finish(   all, count, i, line) {
        count = split(wanted, all, " ")
        for (i = 1; i <= count; i++) if (!(host(all[i]) in listed)) {
            print indent "server " (rest == ";" ? "" : "api-" host(all[i]) " ") all[i] rest; kept++
        }
        if (!kept) exit 1
        open = 0; closed = 1
    }
    !closed && $1 == "server" && place() ~ /:[0-9]+;?$/ {
        if (!open) {
            indent = $0; sub(/server.*/, "", indent)
            rest = place() == $2 ? ";" : substr($0, index($0, " " $3) + length($3) + 1)
        }
        open = 1
        if (!is_gone(place())) { listed[host(place())] = 1; kept++; print }
        next
    }
    open { finish() }
    { print }
    END { if (open) finish() }'

lock
if [ -n "$SUCCESSOR" ]; then
    for file in /root/.kube/config /etc/kubernetes/*.conf; do
        # shellcheck disable=SC2016 # This is awk.
        rewrite "$file" '$1 == "server:" && is_gone($2) { sub(/server:.*/, "server: https://" wanted) } { print }' "$SUCCESSOR" ||
            continue
        case $file in
        */kubelet.conf) quietly systemctl try-restart kubelet ;;
        */controller-manager.conf) end_processes kube-controller ;;
        */scheduler.conf) end_processes kube-scheduler ;;
        esac
        done_with "${file##*/}"
    done
fi

if [ -e "$MANIFESTS/nginx-proxy.yml" ] && rewrite /etc/nginx/nginx.conf "$servers" "$API_SERVERS"; then
    for process in $(own_processes nginx); do
        # An ingress controller in the host's network has a configuration of its own.
        if grep -qs '^nginx: master' "/proc/$process/cmdline" &&
            [ "$(stat -c %i "/proc/$process/root/etc/nginx/nginx.conf" 2>&1)" = "$(stat -c %i /etc/nginx/nginx.conf)" ]; then
            kill -s HUP "$process"
        fi
    done
    done_with nginx-proxy
fi
if [ -e "$MANIFESTS/haproxy.yml" ] && rewrite /etc/haproxy/haproxy.cfg "$servers" "$API_SERVERS"; then
    for process in $(own_processes haproxy); do
        if [ "$(stat -c %i "/proc/$process/root/usr/local/etc/haproxy/haproxy.cfg" 2>&1)" = "$(stat -c %i /etc/haproxy/haproxy.cfg)" ]; then
            kill "$process" 2>/dev/null || true
        fi
    done
    done_with haproxy
fi

# An API server that has only its own host's etcd is left so.
# shellcheck disable=SC2016 # This is awk.
if rewrite "$MANIFESTS/kube-apiserver.yaml" '/^ *- --etcd-servers=/ && !/=https:\/\/(127\.0\.0\.1|localhost|\[::1\]):[0-9]+$/ {
        list = $0; sub(/^[^=]*=/, "", list); gsub(/,/, " ", list)
        count = split(list " " wanted, all, " "); list = ""
        for (i = 1; i <= count; i++) if (!is_gone(all[i]) && !seen[all[i]]++) list = list (list ? "," : "") all[i]
        if (!list) exit 1
        sub(/=.*/, "=" list)
    } { print }' "$ETCD_SERVERS"; then
    listed=$(flag kube-apiserver etcd-servers)
    has_restarted() {
        for process in $(own_processes kube-apiserver); do
            tr '\0' '\n' <"/proc/$process/cmdline" | grep -qxF -e "--etcd-servers=$listed" && return
        done
        return 1
    }
    tries=240
    until has_restarted 2>/dev/null && api_server_is_ready 2>/dev/null; do
        tries=$((tries - 1))
        [ $tries -gt 0 ] || fail "its API server has not come back; see: journalctl -u kubelet"
        sleep 1
    done
    done_with --etcd-servers
fi
