# shellcheck shell=sh
# Puts in place what a peer has and kubeadm would not give this host.
# WRITTEN has a line "BASE64 PATH" for each patch and static pod.
: "${SEALED?}" "${WRITTEN?}"

lock
is_ours || fail "its record was removed or replaced while it was being prepared"
work=$(mktemp -d /run/poolkeeper-unpack.XXXXXX)
trap 'rm -rf "$work" "$SEAL_KEY"' EXIT
rm -rf "$PATCHES" "$LATER_PODS"
mkdir -p "$PATCHES" "$LATER_PODS"

if [ -n "$SEALED" ]; then
    printf '%s' "$SEALED" | base64 -d >"$work/sealed"
    quietly openssl cms -decrypt -binary -inform DER -in "$work/sealed" -inkey "$SEAL_KEY" -out "$work/archive"
    mkdir "$work/root"
    quietly tar -xpzf "$work/archive" --numeric-owner -C "$work/root"
    (cd "$work/root" && find . -type f | cut -c 2-) | while read -r path; do
        ! cmp -s "$work/root$path" "$path" || continue
        if ! grep -qsxF -e "$path" "$CARRIED"; then
            [ ! -e "$path" ] || cp -p "$path" "$path.before-poolkeeper"
            printf '%s\n' "$path" >>"$CARRIED"
        fi
        mkdir -p "${path%/*}"
        cp -p "$work/root$path" "$path.new"
        mv "$path.new" "$path"
    done
    # The other patches have had their effect on the manifests that were compared.
    find "$work/root/etc/kubernetes" -path '*patches/kubeletconfiguration*' -exec cp {} "$PATCHES" \; 2>/dev/null || true
fi
umask 077
printf '%s\n' "$WRITTEN" | while read -r text path; do
    [ -z "$path" ] || { mkdir -p "${path%/*}" && printf '%s' "$text" | base64 -d >"$path"; }
done
printf '%s\n' "${FOLDERS?}" | while read -r folder; do
    [ -z "$folder" ] || [ -e "$folder" ] || (umask 022 && mkdir -p "$folder")
done
sync "$LATER_PODS"
