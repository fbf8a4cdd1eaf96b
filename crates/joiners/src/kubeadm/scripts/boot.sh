# shellcheck shell=sh
# At first boot nobody has looked at the host, so this settles what the preflight would have.
: "${KUBELET_VERSION?}" "${KUBEADM_VERSION?}" "${OWN_RUNTIME?}" "${INSTALLED?}"

case $(uname -m) in
x86_64) arch=amd64 ;;
aarch64) arch=arm64 ;;
*) arch=$(uname -m) ;;
esac

for_this_arch() {
    printf '%s' "$1" | sed "s/{arch}/$arch/g"
}

# Any kubeadm of the right minor release will do.
found=$(kubeadm_version)
[ "${found%.*}" != "${KUBEADM_VERSION%.*}" ] || KUBEADM_VERSION=$found

lacks() {
    case $1 in
    kubelet) [ "$(kubelet_version)" != "$KUBELET_VERSION" ] ;;
    kubeadm) [ "$(kubeadm_version)" != "$KUBEADM_VERSION" ] ;;
    containerd | runc) [ -n "$OWN_RUNTIME" ] && ! "$1" --version >/dev/null 2>&1 ;;
    cni) [ ! -x /opt/cni/bin/loopback ] ;;
    *) ! have "$1" ;;
    esac
}

# source_of PROGRAM ADDRESS: nothing if the image has the program.
source_of() {
    ! lacks "$1" || for_this_arch "$2"
}

choose_binaries() {
    KUBELET_URL=$(source_of kubelet "$KUBELET_URL")
    KUBEADM_URL=$(source_of kubeadm "$KUBEADM_URL")
    CONTAINERD_URL=$(source_of containerd "$CONTAINERD_URL")
    RUNC_URL=$(source_of runc "$RUNC_URL")
    CNI_URL=$(source_of cni "$CNI_URL")
    CRICTL_URL=$(source_of crictl "$CRICTL_URL")
}

# choose_packages REPOSITORIES PACKAGES, and the same two with the runtime among them.
choose_packages() {
    ! lacks containerd || shift 2
    REPOSITORIES=$(for_this_arch "$1")
    PACKAGES=$2
    ! lacks runc || lacks containerd || PACKAGES="$PACKAGES runc"
    export REPOSITORIES PACKAGES
}

lacks_any() {
    lacks kubelet || lacks kubeadm || lacks containerd || lacks runc
}

require_all() {
    for program in kubelet kubeadm containerd runc; do
        ! lacks $program ||
            fail "the image has no $program fit for Kubernetes $KUBELET_VERSION; put it there, or give the joiner a source under install"
    done
}
