# shellcheck shell=sh
# The parts of replacing a certificate. A new key is made where it is used, and only its request travels.
: "${ACTION?}" "${CERTIFICATE?}" "${KEY?}"

have openssl || fail "it has no openssl"
umask 077
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# replace FILE NEW: keeps the owner and mode, since etcd as a service is not root, and a copy of the old.
replace() {
    mkdir -p "${1%/*}"
    cp "$2" "$1.new"
    if [ -e "$1" ]; then
        chown --reference="$1" "$1.new" && chmod --reference="$1" "$1.new" && cp -p "$1" "$1.before-rejoin"
    else
        chown --reference="${1%/*}" "$1.new"
    fi
    sync "$1.new"
    mv "$1.new" "$1"
}

given() {
    printf '%s' "$1" | base64 -d >"$work/given"
}

case $ACTION in
request)
    mkdir -p "${KEY%/*}"
    quietly openssl req -new -newkey rsa:2048 -nodes -keyout "$KEY.next" -subj "${SUBJECT?}" -out "$work/out"
    ;;
sign)
    given "${INPUT?}"
    printf '%s\n' "${EXTENSIONS?}" >"$work/extensions"
    quietly openssl x509 -req -sha256 -in "$work/given" -CA "$CERTIFICATE" -CAkey "$KEY" -days "${DAYS?}" \
        -set_serial "0x$(openssl rand -hex 15)" -extfile "$work/extensions" -out "$work/out"
    ;;
install)
    given "${INPUT?}"
    replace "$KEY" "$KEY.next"
    replace "$CERTIFICATE" "$work/given"
    rm "$KEY.next"
    ;;
renew-kubeconfig)
    quietly kubeadm certs renew "${KEY##*/}"
    ;;
lend)
    sed -n '/^-----BEGIN CERTIFICATE/,/^-----END CERTIFICATE/p' "$CERTIFICATE" >"$work/out"
    ;;
trust)
    given "${INPUT?}"
    # A host that has a key for this CA needs the right one. That comes first, since a right
    # certificate beside a wrong key would never be noticed.
    if [ -e "$KEY" ] && [ "$(openssl pkey -in "$KEY" -pubout 2>&1)" != "$(openssl x509 -in "$work/given" -noout -pubkey)" ]; then
        quietly openssl req -x509 -newkey rsa:2048 -nodes -keyout "$SEAL_KEY" -subj /CN=seal -days 1 -out "$work/out"
    else
        replace "$CERTIFICATE" "$work/given"
    fi
    ;;
seal)
    given "${INPUT?}"
    quietly openssl cms -encrypt -aes256 -binary -in "$KEY" -outform DER -out "$work/out" "$work/given"
    ;;
unseal)
    given "${INPUT?}"
    quietly openssl cms -decrypt -binary -inform DER -in "$work/given" -inkey "$SEAL_KEY" -out "$work/key"
    replace "$KEY" "$work/key"
    rm "$SEAL_KEY"
    ;;
esac
[ ! -e "$work/out" ] || tell out "$(base64 -w 0 "$work/out")"
