#!/bin/sh
# Runs on the host. Like flannel's plugin, it fails until its pod has run since the host's boot.
set -eu
if [ -e /run/flannel/subnet.env ]; then
    # shellcheck source=/dev/null
    . /run/flannel/subnet.env
elif [ "${CNI_COMMAND:?}" = ADD ]; then
    echo '{"cniVersion": "1.0.0", "code": 11, "msg": "open /run/flannel/subnet.env: no such file or directory"}'
    exit 1
fi
exec /opt/cni/bin/bridge <<END
{
  "cniVersion": "1.0.0", "name": "lab", "type": "bridge",
  "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "mtu": 1450,
  "ipam": {"type": "host-local", "dataDir": "/run/cni/networks", "subnet": "${SUBNET:-10.244.255.0/24}"}
}
END
