# shellcheck shell=sh
# Takes the control plane to VERSION. PATCH_FILES has a line "BASE64 NAME" for each of kubeadm's patches.
: "${VERSION?}" "${PATCH_FILES?}" "${IS_FIRST?}"

folder=$STAGED/$VERSION
[ ! -e "$folder/done" ] || [ "$(control_plane_version)" != "$VERSION" ] || exit 0
rm -rf "$folder/patches"
mkdir -m 700 "$folder/patches"
printf '%s\n' "$PATCH_FILES" | while read -r text file; do
    [ -z "$file" ] || printf '%s' "$text" | base64 -d >"$folder/patches/$file"
done
# Half-way, `apply` has the cluster's configuration say that it is done.
[ -z "$IS_FIRST" ] || touch "$folder/is-first"
[ -e "$folder/began" ] || touch "$folder/began"
if [ -e "$folder/is-first" ]; then set -- apply "v$VERSION" --yes; else set -- node; fi
tell progress "upgrading its etcd and control plane to $VERSION"
upgrade_with "$folder/kubeadm" upgrade "$@" --patches "$folder/patches"
touch "$folder/done"
# kubeadm never removes its copy of etcd's files, and a snapshot has been taken.
find /etc/kubernetes/tmp -maxdepth 1 -name 'kubeadm-backup-etcd-*' -newer "$folder/began" -exec rm -rf {} + || true
