# shellcheck shell=sh
# At first boot, puts the machine's provider ID in the place of @ID@, where its cloud is one that is known.

instance=$(cat /var/lib/cloud/data/instance-id 2>/dev/null || true)
case "$(cat /sys/class/dmi/id/sys_vendor /run/cloud-init/cloud-id 2>/dev/null | tr '\n' ' ')$instance" in
*[!A-Za-z0-9.,\ -]*) id= ;;
DigitalOcean*) id=digitalocean://$instance ;;
*'openstack '*-*-*-*-* | OpenStack*'configdrive '*-*-*-*-*) id=openstack:///$instance ;;
# The serial number has the BIOS UUID in vCenter's byte order, which product_uuid may not.
VMware*)
    id=$(sed -E 's/^VMware-//; s/[ -]//g; s#^(.{8})(.{4})(.{4})(.{4})(.{12})$#vsphere://\1-\2-\3-\4-\5#p; d' \
        /sys/class/dmi/id/product_serial)
    ;;
*) id= ;;
esac
JOIN_CONFIG=${JOIN_CONFIG%%@ID@*}$id${JOIN_CONFIG#*@ID@}
