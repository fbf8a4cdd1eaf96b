# shellcheck shell=sh
# Asks the site's source what it has, and downloads no program. After download.sh and stock.sh.

# answer ADDRESS [CURL_FLAG...]: "yes", or the status, or what went wrong.
answer() {
    place=$1
    shift
    said=$(curl -sS -L --globoff --netrc-optional --connect-timeout 5 --max-time 20 -r 0-0 --max-filesize 1 \
        -o /dev/null -w '\n%{http_code}' "$@" --url "$place" 2>&1) && status=0 || status=$?
    case $status:$(printf '%s' "$said" | tail -n 1) in
    *:[45]??) printf '%s\n' "$said" | tail -n 1 ;;
    0:* | 63:*) echo yes ;;
    *) printf '%s\n' "$said" | head -n 1 ;;
    esac
}

# releases REPOSITORY PACKAGE: its versions there, a line each.
releases() {
    if have apt-get; then
        get "${1%/}/Packages" "${work?}/index" 2>/dev/null ||
            { get "${1%/}/Packages.gz" "$work/index.gz" && gzip -df "$work/index.gz"; } || return
        awk -v wanted="$2" '/^Package:/ { name = $2 } /^Version:/ && name == wanted { sub(/-.*/, "", $2); print $2 }' "$work/index"
    else
        dnf -q --setopt=cachedir="$work" --setopt=logdir="$work" --disablerepo='*' --repofrompath="asked,$1" \
            --setopt=asked.skip_if_unavailable=false repoquery --queryformat '%{version}\n' "$2"
    fi
}

# The addresses of a registry's API, as the runtime may use them.
registry_addresses() {
    {
        cat "/etc/containerd/certs.d/$1/hosts.toml" /etc/containerd/certs.d/_default/hosts.toml || true
        grep -F -A 1 "mirrors.\"$1\"" /etc/containerd/config.toml || true
    } 2>/dev/null | grep -oE "https?://[^\"' ]+" || echo "https://$1"
}

# missing CAUSE VERSION WHAT DETAIL
missing() {
    tell missing "$1 $2 $3 $4"
}

check_file() {
    found=$(answer "$2")
    case $found in
    yes) expected_sum "$2" "$work/sum" >/dev/null || missing unavailable "$1" "$2" "it has no checksum beside it" ;;
    404) missing no-release "$1" "$2" "" ;;
    *) missing unavailable "$1" "$2" "the answer is $found" ;;
    esac
}

check_package() {
    if found=$(releases "$2" "$3" 2>&1); then
        printf '%s\n' "$found" | grep -qxF "$1" || missing no-release "$1" "$3" ""
    else
        case $found in *404*) cause=no-release ;; *) cause=unavailable ;; esac
        missing $cause "$1" "$2" "$(printf '%s\n' "$found" | tail -n 1)"
    fi
}

check_image() {
    ! crictl -r "$CRI_SOCKET" inspecti "$2" >/dev/null 2>&1 || return 0
    path=${2#*/}
    cause=unavailable
    for api in $(registry_addresses "${2%%/*}"); do
        case $api in */v2*) ;; *) api=${api%/}/v2 ;; esac
        found=$(answer "${api%/}/${path%:*}/manifests/${path##*:}" -H 'Accept: */*, application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json')
        [ "$found" != yes ] || return 0
        [ "$found" = 404 ] || cause=unchecked
    done
    missing $cause "$1" "$2" "the registry's answer is $found"
}
