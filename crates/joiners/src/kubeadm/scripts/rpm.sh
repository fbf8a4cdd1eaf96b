# shellcheck shell=sh
# Installs the kubelet and kubeadm at their exact versions, and PACKAGES, with dnf or yum.
: "${REPOSITORIES?}" "${PACKAGES?}" "${KUBELET_VERSION?}" "${KUBEADM_VERSION?}"

list_rpm_sources
if have dnf; then manager=dnf; else manager=yum; fi
# shellcheck disable=SC2086 # PACKAGES is a list of checked names.
quietly $manager install -y --enablerepo='poolkeeper-*' \
    "kubelet-$KUBELET_VERSION" "kubeadm-$KUBEADM_VERSION" $PACKAGES ||
    fail "$manager install failed; check that install.packages.rpm has these versions"
hash -r
export CHANGED=yes
