#!/bin/bash
# Gives the host a repository of its own, with an empty package under a name that Kubespray installs.
set -euo pipefail
mkdir -p /srv/packages/ipvsadm/DEBIAN
cd /srv/packages
printf 'Package: ipvsadm\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: none\n' >ipvsadm/DEBIAN/control
dpkg-deb --build ipvsadm ipvsadm.deb
{
    cat ipvsadm/DEBIAN/control
    printf 'Filename: ./ipvsadm.deb\nSize: %s\nSHA256: %s\n' "$(stat -c %s ipvsadm.deb)" "$(sha256sum <ipvsadm.deb | head -c 64)"
} >Packages
echo 'deb [trusted=yes] file:/srv/packages ./' >/etc/apt/sources.list
