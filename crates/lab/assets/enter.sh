#!/bin/sh
# Becomes a command, in the same process, with the lab's host names and in the cgroup that `down` empties.
set -e
echo $$ >"$2/cgroup.procs"
/bin/mount --bind "$1/etc/hosts" /etc/hosts
if [ -e /etc/resolv.conf ]; then
    /bin/mount --bind "$1/etc/resolv.conf" /etc/resolv.conf
fi
shift 2
exec "$@"
