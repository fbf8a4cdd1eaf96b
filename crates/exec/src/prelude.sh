# shellcheck shell=sh
# Runs before every script.

set -eu
umask 022
cd /
export LC_ALL=C
export PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin:$PATH"
# Without this, a lost connection would end the script without its EXIT trap.
trap 'exit 129' HUP INT PIPE TERM

# tell KEY VALUE: reports a fact, or with the key "progress", what is happening now.
tell() {
    printf '::%s %s\n' "$1" "$2"
}

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null 2>&1
}
