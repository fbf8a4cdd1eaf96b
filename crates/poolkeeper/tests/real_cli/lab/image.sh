#!/bin/bash
# Writes to standard output an image of this poolkeeper and this machine's ssh, with the Containerfile's user.
# Arguments: the image's name, and the program.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/root/{etc,usr/local/bin,home/poolkeeper}
cd "$work"

cp "$2" root/usr/local/bin/poolkeeper
programs=(/usr/bin/ssh /usr/bin/ssh-keygen /bin/sh)
mapfile -t libraries < <(ldd "$2" "${programs[@]}" | grep -oP '/\S+(?= \()' | sort -u)
cp --dereference --parents "${programs[@]}" "${libraries[@]}" root
echo 'poolkeeper:x:10001:10001::/home/poolkeeper:/bin/sh' >root/etc/passwd
chmod -R a+rX root
chown 10001 root/home/poolkeeper
mkdir --mode=1777 root/tmp
tar --create --numeric-owner --file layer.tar -C root .

cat >config.json <<END
{
  "architecture": "amd64", "os": "linux",
  "config": {"User": "10001", "Entrypoint": ["poolkeeper"], "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | head -c 64)"]}
}
END
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
tar --create manifest.json config.json layer.tar
