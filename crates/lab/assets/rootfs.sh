#!/bin/bash
# Builds the root file system that every host starts from: Debian with sshd, and nothing of Kubernetes.
set -euo pipefail
root=$1 mirror=$2 apt_settings=$3 keyring=$4 more_packages=$5
umask 022

packages=(
    systemd systemd-sysv dbus openssh-server sudo python3
    ca-certificates curl openssl tar gzip kmod procps mount hostname
    iproute2 iptables nftables conntrack ethtool socat iputils-ping libseccomp2
)
# Its own mount namespace, so that an interrupted build leaves nothing mounted in the cache.
unshare --mount mmdebstrap --mode=root --variant=apt --architectures=amd64 \
    --include="${packages[*]} $more_packages" --aptopt="$apt_settings" \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    bookworm "$root" "deb [signed-by=$keyring] $mirror bookworm main"

cd "$root"
# A host reaches no mirror, and the machine's apt settings may hold a proxy's password.
: >etc/apt/sources.list
rm -f etc/apt/apt.conf.d/99mmdebstrap

# Each host gets its own.
rm -f etc/ssh/ssh_host_* var/lib/dbus/machine-id
: >etc/machine-id

chroot . useradd --create-home --shell /bin/bash --password '*' ops
echo 'ops ALL=(ALL) NOPASSWD:ALL' >etc/sudoers.d/ops
chmod 440 etc/sudoers.d/ops
cat >etc/ssh/sshd_config.d/lab.conf <<'END'
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile .ssh/authorized_keys /etc/ssh/authorized_keys/%u
PasswordAuthentication no
END

# The kernel and its log belong to the machine.
mkdir -p etc/systemd/journald.conf.d
printf '[Journal]\nReadKMsg=no\n' >etc/systemd/journald.conf.d/lab.conf
rm -f etc/sysctl.d/* usr/lib/sysctl.d/*
for unit in \
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer \
    e2scrub_all.timer e2scrub_reap.service \
    systemd-binfmt.service proc-sys-fs-binfmt_misc.{mount,automount} \
    systemd-modules-load.service systemd-pstore.service systemd-remount-fs.service apparmor.service \
    systemd-journald-audit.socket getty.target console-getty.service \
    sys-kernel-{config,debug,tracing}.mount sys-fs-fuse-connections.mount dev-hugepages.mount; do
    ln -sf /dev/null "etc/systemd/system/$unit"
done
