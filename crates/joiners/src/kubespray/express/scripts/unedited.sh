# shellcheck shell=sh
# On a sibling: an edit by hand that an upgrade has kept is for that host alone.

for path in ${SETTINGS?}; do
    ! cmp -s "$path" "${EDITED?}/${path##*/}" || fail "its $path was edited by hand"
done
