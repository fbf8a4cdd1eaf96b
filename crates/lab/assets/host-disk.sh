#!/bin/bash
# Makes a host's disk in the current folder: all that sets it apart from the shared root file system.
set -euo pipefail
: "${NAME:?}" "${ADDRESS:?}" "${REGISTRY:?}" "${ROOTFS:?}" "${STATE:?}" "${SITE_KEY:?}"
umask 022

ln -s "$ROOTFS" base
if [ -n "${LAYER:-}" ]; then ln -s "$LAYER" layer; fi
# containerd cannot stack its overlays on another overlay, so /var is a plain copy.
cp -a "$ROOTFS/var" var

mkdir -p root upper/etc/{ssh/authorized_keys,"containerd/certs.d/$REGISTRY"}
ssh-keygen -q -t ed25519 -N '' -C "$NAME" -f upper/etc/ssh/ssh_host_ed25519_key
echo "$ADDRESS $(cat upper/etc/ssh/ssh_host_ed25519_key.pub)" >known_hosts

# kubeadm's preflight reads the kernel's configuration from here where /proc has none.
kernel_config=/boot/config-$(uname -r)
if [ -e "$kernel_config" ]; then install -D -m 644 "$kernel_config" "upper$kernel_config"; fi

cd upper/etc
cat "$SITE_KEY.pub" >ssh/authorized_keys/ops
cat "$STATE/root_key.pub" >ssh/authorized_keys/root
echo "$NAME" >hostname
tr -d - </proc/sys/kernel/random/uuid >machine-id
cat "$STATE/etc/resolv.conf" >resolv.conf
{
    cat "$STATE/etc/hosts"
    echo "$ADDRESS $NAME"
} >hosts

cat >"containerd/certs.d/$REGISTRY/hosts.toml" <<END
server = "http://$REGISTRY"

[host."http://$REGISTRY"]
capabilities = ["pull", "resolve"]
END
