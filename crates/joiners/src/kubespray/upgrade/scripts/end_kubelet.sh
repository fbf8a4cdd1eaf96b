# shellcheck shell=sh
# After a playbook or a copy: gives the kubelet its edited files back. DIGEST is empty but for a worker.
: "${VERSION?}" "${DIGEST?}" "${SETTINGS?}" "${EDITED?}"

lock
[ "$(kubelet_version)" = "$VERSION" ] || fail "its kubelet's program is version $(kubelet_version)"
has_edits=
for file in $SETTINGS; do
    [ -e "$EDITED/${file##*/}" ] || continue
    cp -p "$EDITED/${file##*/}" "$file.new"
    mv "$file.new" "$file"
    has_edits=yes
done
if [ -n "$has_edits" ]; then
    tell progress "putting back the kubelet's edited files"
    restart_kubelet
fi
touch "${WRITTEN?}"
[ -z "$DIGEST" ] || put "${VARIABLES?}" "$DIGEST" 600 || true
