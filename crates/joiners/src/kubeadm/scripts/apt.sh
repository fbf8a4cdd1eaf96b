# shellcheck shell=sh
# Installs the kubelet and kubeadm at their exact versions, and PACKAGES, with apt.
: "${REPOSITORIES?}" "${PACKAGES?}" "${KUBELET_VERSION?}" "${KUBEADM_VERSION?}"

list_apt_sources
# shellcheck disable=SC2086 # PACKAGES is a list of checked names.
apt_get install --no-install-recommends --allow-downgrades --allow-change-held-packages \
    "kubelet=$KUBELET_VERSION-*" "kubeadm=$KUBEADM_VERSION-*" $PACKAGES ||
    fail "apt-get install failed; check that install.packages.apt has these versions"
# An unattended upgrade must not move a node to another version.
quietly apt-mark hold kubelet kubeadm
hash -r
export CHANGED=yes
