# shellcheck shell=sh
# On a sibling: an edit by hand that an upgrade has kept is for that host alone.

for path in "${EDITED?}"/*; do
    ! cmp -s "$path" "/etc/kubernetes/${path##*/}" || fail "its ${path##*/} was edited by hand"
done
