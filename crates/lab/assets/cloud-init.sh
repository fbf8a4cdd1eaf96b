#!/bin/bash
# Runs on a host, with cloud-init unpacked and a NoCloud seed in place: does what its units would at boot.
set -euo pipefail

# The seed is the only source, so no metadata service is ever looked for. The modules that are left out
# would resize disks, or replace the keys by which the lab gets in.
mkdir -p /etc/cloud/cloud.cfg.d
cat >/etc/cloud/cloud.cfg <<'END'
datasource_list: [NoCloud]
datasource: {NoCloud: {fs_label: null}}
network: {config: disabled}
cloud_init_modules: [bootcmd, write-files, set_hostname]
cloud_config_modules: [runcmd]
cloud_final_modules: [write-files-deferred, scripts-user]
system_info: {distro: debian}
# As an image's maker may have it.
runcmd: [touch /run/image-runcmd]
END
# The kernel's command line is the machine's, and could name another source.
export DEBUG_PROC_CMDLINE=''

# Without this, the next command would pass anything.
python3 -c 'import jsonschema'
user_data=/var/lib/cloud/seed/nocloud/user-data
[ "$(head -c 2 $user_data)" = '#!' ] || cloud-init schema --config-file $user_data
cloud-init init --local
cloud-init init
cloud-init modules --mode config
cloud-init modules --mode final
cloud-init status --long
