# shellcheck shell=sh
# On a node: tells how its programs were installed and how containerd is set up. It changes nothing.

kubelet=$(command -v kubelet) || fail "it has no kubelet on its PATH"
runtime=$(command -v containerd || true)
if have dpkg && dpkg -S "$kubelet" >/dev/null 2>&1; then
    tell family apt
    tell repository "$(apt-cache madison kubelet | awk -F '|' 'NR == 1 { split($3, words, " "); print words[1] }')"
    tell runtime-package "$(dpkg -S "$runtime" 2>/dev/null | cut -d : -f 1)"
elif have rpm && rpm -qf "$kubelet" >/dev/null 2>&1; then
    tell family rpm
    tell repository "$(sed -n 's/^baseurl *= *//p' /etc/yum.repos.d/kubernetes.repo 2>/dev/null | head -n 1)"
    ! name=$(rpm -qf --queryformat '%{NAME}' "$runtime" 2>/dev/null) || tell runtime-package "$name"
fi
tell socket "$(cat /var/lib/kubelet/*.yaml /var/lib/kubelet/kubeadm-flags.env 2>/dev/null | grep -oE 'unix:///[A-Za-z0-9._/-]+' | tail -n 1)"
! grep -qsE -e '--cloud-provider[= ]external' /var/lib/kubelet/kubeadm-flags.env /etc/default/kubelet /etc/sysconfig/kubelet ||
    tell external yes
[ ! -f /etc/containerd/config.toml ] || tell containerd "$(base64 -w 0 /etc/containerd/config.toml)"
# Certificates are public. A client's key stays where it is.
for file in /etc/containerd/certs.d/*/hosts.toml /etc/containerd/certs.d/*/*.crt; do
    [ ! -f "$file" ] || tell registry "$(base64 -w 0 "$file") ${file#/etc/containerd/certs.d/}"
done
