# shellcheck shell=sh
# Saves a snapshot as etcdctl would: the database, and then its SHA-256.
: "${URL?}" "${FOLDER?}" "${FILE?}" "${START?}" "${KEEP?}" "${SEND?}"

umask 077
mkdir -p "$FOLDER"
part=$FOLDER/$FILE.part
trap 'rm -f "$part"' EXIT
ask 1800 "$URL/v3/maintenance/snapshot" '{}' | grep -o '"blob":"[^"]*' | cut -c 9- | base64 -d >"$part" ||
    fail "cannot write $part"
sum=$(head -c -32 "$part" | sha256sum | cut -d ' ' -f 1)
[ "$sum" = "$(tail -c 32 "$part" | od -A n -t x1 -v | tr -d ' \n')" ] || fail "what etcd sent is not whole"
sync "$part"
mv "$part" "$FOLDER/$FILE"
# Their names sort by time.
find "$FOLDER" -maxdepth 1 \( -name "${START}2*Z.db" -o -name "${START}2*Z-before-*.db" \) | sort -r | tail -n "+$((KEEP + 1))" | while read -r old; do
    rm -f "$old"
done
tell size "$(wc -c <"$FOLDER/$FILE")"
[ -z "$SEND" ] || { base64 -w 12000 "$FOLDER/$FILE" | sed 's/^/::data /'; }
