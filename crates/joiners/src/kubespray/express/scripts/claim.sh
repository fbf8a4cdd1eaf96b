# shellcheck shell=sh
# Notes on a new host which capture it gets, before anything else changes.

lock
is_ours || fail "its record was removed or replaced while it was being prepared"
put "$EXPRESS/capture" "${CAPTURE?}" || true
