#!/bin/bash
# Process 1 of a host: mounts the disk in the current folder, shields the machine, and becomes systemd.
set -euo pipefail
umask 022

# Relative names, since mount options cannot hold every path. `volatile` spares the machine a sync of its
# whole disk at each power cut, and asks for an empty work folder.
lower=base
if [ -e layer ]; then lower=layer:base; fi
rm -rf work
mkdir work
mount -t overlay -o "lowerdir=$lower,upperdir=upper,workdir=work,volatile" overlay root
mount --bind var root/var
cd root
mount -t tmpfs -o mode=755 tmpfs run
# A container that ignores SIGTERM would hold up each reboot for 90 seconds.
mkdir -p run/systemd/system/cri-containerd-.scope.d
printf '[Scope]\nTimeoutStopSec=5\n' >run/systemd/system/cri-containerd-.scope.d/lab.conf
# Dozens of Go programs share the machine. With one thread and fewer collections, each idles at half the cost.
mkdir -p run/systemd/system.conf.d
printf '[Manager]\nDefaultEnvironment=GOMAXPROCS=1 GOGC=400\n' >run/systemd/system.conf.d/lab.conf

# Only net/ is the host's own. The kubelet insists on some machine-wide keys, so those are ordinary files.
mount -t proc proc proc
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
mkdir -p ../sysctl
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 \
    "kernel/random/boot_id=$(cat /proc/sys/kernel/random/uuid)"; do
    key=${setting%=*}
    echo "${setting#*=}" >"../sysctl/${key//\//.}"
    mount --bind "../sysctl/${key//\//.}" "proc/sys/$key"
done
if [ -e proc/sysrq-trigger ]; then mount --bind -o ro /dev/null proc/sysrq-trigger; fi
# The machine's swap is not the host's to see or to turn off.
if [ -e proc/swaps ]; then
    head -n 1 /proc/swaps >../sysctl/swaps
    mount --bind -o ro ../sysctl/swaps proc/swaps
fi

mount -t sysfs -o ro sysfs sys
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    mount -t cgroup2 cgroup2 sys/fs/cgroup
else
    mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        folder=${controllers#name=}
        folder=${folder:-unified}
        if [ ! -d "/sys/fs/cgroup/$folder" ]; then continue; fi
        mkdir "sys/fs/cgroup/$folder"
        case $controllers in
        '') mount -t cgroup2 cgroup2 "sys/fs/cgroup/$folder" ;;
        name=*) mount -t cgroup -o "none,$controllers" cgroup "sys/fs/cgroup/$folder" ;;
        *) mount -t cgroup -o "$controllers" cgroup "sys/fs/cgroup/$folder" ;;
        esac
        if [[ $folder == *,* ]]; then
            for controller in ${folder//,/ }; do ln -s "$folder" "sys/fs/cgroup/$controller"; done
        fi
    done </proc/self/cgroup
    mount -o remount,ro sys/fs/cgroup
fi

mount -t tmpfs -o mode=755 tmpfs dev
# kmsg is a second null: the kubelet must open it, and the kernel's log is the machine's.
for device in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0 kmsg:1:3; do
    IFS=: read -r name major minor <<<"$device"
    mknod -m 666 "dev/$name" c "$major" "$minor"
done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount -t tmpfs tmpfs dev/shm

mkdir -p .machine
pivot_root . .machine
cd /
hash -r
umount --lazy /.machine
rmdir /.machine
mount --make-rshared /
hostname --file /etc/hostname
exec env -i container=lab setpriv --bounding-set -sys_time,-sys_module,-sys_rawio,-syslog,-wake_alarm \
    /lib/systemd/systemd
