# shellcheck shell=sh
# On a control-plane host: finds the files that its static pods need, and with SEAL packs them.
# PATHS and FOLDERS have one on each line, and MOUNTS a line "CONTAINER-PATH HOST-PATH" for each.
: "${PATHS?}" "${FOLDERS?}" "${MOUNTS?}" "${OWN_FILES?}" "${ADDRESS?}" "${SEAL?}"

umask 077
work=$(mktemp -d /run/poolkeeper-pack.XXXXXX)
trap 'rm -rf "$work"' EXIT

# Keeps what exists, and is not made anew for each host.
sift() {
    grep -vE "$OWN_FILES" | sort -u | while read -r path; do
        if [ -f "$path" ] || [ -S "$path" ]; then printf '%s\n' "$path"; fi
    done
}

{
    printf '%s\n' "$PATHS"
    printf '%s\n' "$FOLDERS" | while read -r folder; do
        [ ! -e "$folder" ] || find -L "$folder" \( -type f -o -type s \) ! -name '*.log' ! -name '*.log.*'
    done
} | sift >"$work/found"
# One file may name another, as an admission configuration names a kubeconfig, and that a certificate.
for _ in 1 2 3; do
    while read -r path; do
        printf '%s\n' "$path"
        [ ! -f "$path" ] || grep -IoE '(/[A-Za-z0-9._-]+)+' "$path" | MOUNTS=$MOUNTS awk '
            BEGIN { count = split(ENVIRON["MOUNTS"], words, /[ \n]/) }
            { for (i = 1; i < count; i += 2) if (index($0 "/", words[i] "/") == 1) print words[i + 1] substr($0, length(words[i]) + 1) }'
    done <"$work/found" | sift >"$work/more"
    mv "$work/more" "$work/found"
done

: >"$work/files"
while read -r path; do
    if [ -S "$path" ]; then
        tell socket "$path"
    elif grep -qIwF -e "$ADDRESS" "$path" && [ "${path#/etc/kubernetes/}" = "$path" ]; then
        tell bound "$path"
    else
        tell file "$(wc -c <"$path") $path"
        printf '%s\n' "${path#/}" >>"$work/files"
    fi
done <"$work/found"

if [ -n "$SEAL" ]; then
    printf '%s' "$SEAL" | base64 -d >"$work/seal"
    quietly tar -chzf "$work/archive" --numeric-owner -C / -T "$work/files"
    quietly openssl cms -encrypt -aes256 -binary -in "$work/archive" -outform DER -out "$work/sealed" "$work/seal"
    tell sealed "$(base64 -w 0 "$work/sealed")"
fi
