# shellcheck shell=sh

export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
list=/etc/apt/sources.list.d/poolkeeper.list

apt_get() {
    quietly apt-get -y -q -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold "$@"
}

# REPOSITORIES has a line "ID ADDRESS KEY" for each flat repository.
list_apt_sources() {
    rm -f $list /etc/apt/keyrings/poolkeeper-*
    # An earlier attempt may have been cut off in the middle of dpkg.
    [ -z "$CHANGED" ] || quietly dpkg --configure -a --force-confold || true
    if ! have curl || [ ! -s /etc/ssl/certs/ca-certificates.crt ]; then
        { apt_update && apt_get install curl ca-certificates; } ||
            fail "apt cannot install curl; check the host's own package sources"
    fi

    mkdir -p /etc/apt/keyrings /etc/apt/sources.list.d
    printf '%s\n' "$REPOSITORIES" | while read -r id address key; do
        # apt refuses a repository that is listed twice with different keys.
        if cat /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources 2>/dev/null |
            grep -v '^ *#' | tr -s ' \t' '\n' | grep -qxF -e "${address%/}" -e "${address%/}/"; then
            continue
        fi
        keyring=/etc/apt/keyrings/poolkeeper-$id.gpg
        quietly curl -fsSL --globoff --netrc-optional --retry 2 --max-time 60 -o "$keyring" --url "$key" ||
            fail "cannot download the repository's key $key; check install.packages.apt"
        if grep -q 'BEGIN PGP PUBLIC KEY' "$keyring"; then
            mv "$keyring" "${keyring%.gpg}.asc"
            keyring=${keyring%.gpg}.asc
        fi
        printf 'deb [signed-by=%s] %s /\n' "$keyring" "$address" >>$list
    done

    apt_update || fail "apt-get update failed; check install.packages.apt and the host's own sources"
}
