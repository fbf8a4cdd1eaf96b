# shellcheck shell=sh
# Takes the control plane to VERSION. PATCH_FILES has a line "BASE64 NAME" for each of kubeadm's patches.
: "${VERSION?}" "${PATCH_FILES?}" "${IS_FIRST?}" "${TOGETHER?}" "${RUN?}"

folder=$STAGED/$VERSION
[ ! -e "$folder/done" ] || [ "$(control_plane_version)" != "$VERSION" ] || exit 0
# An engine that has lost the API meanwhile hears of no failure, and asks again in the same run.
fail() {
    printf '%s\n' "$*" >"$folder/failed-in-$RUN"
    printf '%s\n' "$*" >&2
    exit 1
}
[ ! -e "$folder/failed-in-$RUN" ] || fail "$(cat "$folder/failed-in-$RUN")"
rm -rf "$folder/patches"
mkdir -m 700 "$folder/patches"
printf '%s\n' "$PATCH_FILES" | while read -r text file; do
    [ -z "$file" ] || printf '%s' "$text" | base64 -d >"$folder/patches/$file"
done
# From 1.33 on kubeadm may restart the kubelet, before the host's own file is back.
restore_kubelet_config
grep -v '^containerRuntimeEndpoint:' "$KUBELET_CONFIG" >"$folder/patches/kubeletconfiguration+merge.yaml"
# Half-way, `apply` has the cluster's configuration say that it is done.
[ -z "$IS_FIRST" ] || touch "$folder/is-first"
[ -e "$folder/began" ] || touch "$folder/began"
if [ -e "$folder/is-first" ]; then verb=apply && set -- "v$VERSION" --yes; else verb=node && set --; fi
tell progress "upgrading its etcd and control plane to $VERSION"
# kubeadm then finds its pods as it would have written them, and does the rest.
if [ -n "$TOGETHER" ] && can_watch_pods "$folder"; then
    upgrade_with "$folder/kubeadm" upgrade $verb phase preflight "$@"
    replace_static_pods "$folder"
    set -- "$@" --skip-phases preflight
fi
upgrade_with "$folder/kubeadm" upgrade $verb "$@" --patches "$folder/patches"
touch "$folder/done"
# kubeadm never removes its copy of etcd's files, and a snapshot has been taken.
find /etc/kubernetes/tmp -maxdepth 1 -name 'kubeadm-backup-etcd-*' -newer "$folder/began" -exec rm -rf {} + || true
