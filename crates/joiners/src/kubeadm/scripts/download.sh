# shellcheck shell=sh
# Checksummed downloads.
: "${PINS?}"

# get URL FILE
get() {
    if have curl; then
        curl --fail --silent --show-error --location --globoff --netrc-optional --retry 2 \
            --connect-timeout 10 --speed-limit 1024 --speed-time 60 --output "$2" --url "$1"
    else
        wget --no-verbose --tries 3 --timeout 30 --output-document "$2" -- "$1"
    fi
}

# The checksum of URL: a pin, or from URL.sha256, URL.sha256sum or, as runc has it, NAME.sha256sum.
# Such a file has a bare checksum, or lines of "CHECKSUM FILE".
expected_sum() {
    pinned=$(printf '%s\n' "$PINS" | while read -r sum url; do [ "$url" != "$1" ] || echo "$sum"; done)
    [ -z "$pinned" ] || { echo "$pinned" && return; }
    for list in "$1.sha256" "$1.sha256sum" "${1%.*}.sha256sum"; do
        [ "${list%/*}" = "${1%/*}" ] || continue
        get "$list" "$2.sums" 2>/dev/null || continue
        tr -d '\r' <"$2.sums" | WANTED=${1##*/} awk '
            length($1) == 64 && $1 !~ /[^0-9a-fA-F]/ {
                count++; any = $1; sub(/^.*[*\/]/, "", $2)
                if ($2 == ENVIRON["WANTED"]) named = $1
            }
            END { if (named != "") print tolower(named); else if (count == 1) print tolower(any); else exit 1 }
        ' && return
    done
    return 1
}

actual_sum() {
    # openssl uses the processor's SHA instructions, and is several times faster.
    if have openssl; then openssl dgst -sha256 -r "$1"; else sha256sum "$1"; fi | cut -d ' ' -f 1
}

# download URL NAME
download() {
    file=$DOWNLOADS/$2
    cause=$(get "$1" "$file" 2>&1) ||
        fail "cannot download $1 ($(printf '%s\n' "$cause" | tail -n 1)); check install.binaries, and that it has this version"
    expected=$(expected_sum "$1" "$file") ||
        fail "$1 has no checksum beside it; publish ${1##*/}.sha256, or pin one in install.binaries.sha256"
    actual=$(actual_sum "$file")
    [ "$actual" = "$expected" ] ||
        fail "$1 has the checksum $actual instead of $expected, and was not installed; fix the file or its checksum"
}

# place FILE FOLDER: a program that the host has is replaced where it is, since units name that path.
# The last step is a rename, so that none is ever half there.
place() {
    target=$(command -v "${1##*/}") || target=$2/${1##*/}
    mkdir -p "${target%/*}"
    chmod 755 "$1"
    mv -f "$1" "$target.new"
    mv -f "$target.new" "$target"
    ! have restorecon || restorecon "$target" || true
}
