# shellcheck shell=sh
# On a node: writes its programs to descriptor 3, laid out as their makers publish them.

work=$(mktemp -d /var/tmp/poolkeeper-lend.XXXXXX)
trap 'rm -rf "$work"' EXIT
mkdir "$work/out" "$work/bin"
cd "$work/out" || exit
pack() { tar -chf - "$@" | gzip -1; }
for program in kubelet kubeadm runc; do
    ! path=$(command -v $program) || ln -s "$path" .
done
for program in containerd containerd-shim-runc-v2 ctr; do
    ! path=$(command -v $program) || ln -s "$path" ../bin
done
pack -C .. bin >containerd.tgz
! path=$(command -v crictl) || pack -C "${path%/*}" crictl >crictl.tgz
# The network add-on installs its own.
plugins=
for plugin in bandwidth bridge firewall host-local loopback portmap ptp tuning; do
    [ ! -f /opt/cni/bin/$plugin ] || plugins="$plugins $plugin"
done
# shellcheck disable=SC2086 # A list of names.
[ -z "$plugins" ] || pack -C /opt/cni/bin $plugins >cni.tgz
for file in *; do
    sha256sum <"$file" >"$file.sha256"
done
tar -chf - . >&3
