# shellcheck shell=sh
# Gets the programs from packages, after apt_sources.sh and rpm_sources.sh. kubeadm is also unpacked
# beside the installed one, so that it can be asked about a version before the host goes there.
: "${APT_REPOSITORIES?}" "${RPM_REPOSITORIES?}"

if have apt-get; then
    export REPOSITORIES CHANGED=yes
    REPOSITORIES=$(for_this_host "$APT_REPOSITORIES")
    kubectl=$(dpkg-query -W -f '${db:Status-Status}' kubectl 2>/dev/null | grep -x installed || true)
    # With a newer repository listed, any `apt upgrade` would take them there.
    quietly apt-mark hold kubelet kubeadm ${kubectl:+kubectl} || fail "cannot hold the Kubernetes packages"
    list_apt_sources
else
    REPOSITORIES=$(for_this_host "$RPM_REPOSITORIES")
    kubectl=$(rpm -q kubectl 2>/dev/null | grep -v 'not installed' || true)
    list_rpm_sources
fi

dnf_get() {
    quietly dnf -y --enablerepo='poolkeeper-*' "$@"
}

fetch_kubeadm() {
    [ ! -e "$STAGED/$1/kubeadm" ] || return 0
    rm -rf "$DOWNLOADS"
    mkdir -p "$DOWNLOADS" "$STAGED/$1"
    if have apt-get; then
        (cd "$DOWNLOADS" && apt_get download "kubeadm=$1-*" && dpkg-deb -x kubeadm_*.deb .)
    else
        # dnf checks a signature only when it installs.
        printf '%s\n' "$REPOSITORIES" | while read -r _ _ key; do rpm --import "$key" || exit; done &&
            dnf_get download --arch "$(uname -m)" --destdir "$DOWNLOADS" "kubeadm-$1" &&
            rpm --checksig "$DOWNLOADS"/kubeadm-*.rpm | grep -q 'signatures OK' &&
            cat "$DOWNLOADS"/kubeadm-*.rpm | rpm2archive - | tar -xz -C "$DOWNLOADS"
    fi || fail "cannot get the package kubeadm $1; check install.packages"
    mv "$DOWNLOADS/usr/bin/kubeadm" "$STAGED/$1"
    rm -rf "$DOWNLOADS"
}

# packages KUBELET_VERSION KUBEADM_VERSION [download]
packages() {
    if have apt-get; then
        # Again where it is installed already, since a kubelet that was taken back is only a file.
        apt_get install ${3:+--download-only} --reinstall --no-install-recommends --allow-downgrades \
            --allow-change-held-packages "kubelet=$1-*" "kubeadm=$2-*" ${kubectl:+"kubectl=$2-*"} &&
            quietly apt-mark hold kubelet kubeadm ${kubectl:+kubectl}
    else
        dnf_get install ${3:+--downloadonly} "kubelet-$1" "kubeadm-$2" ${kubectl:+"kubectl-$2"} &&
            { [ -n "${3:-}" ] || [ "$(kubelet_version)" = "$1" ] || dnf_get reinstall "kubelet-$1"; }
    fi || fail "cannot get the packages of Kubernetes $1; check install.packages"
}

fetch_kubelet() {
    packages "$1" "$2" download
}

install_programs() {
    packages "$1" "$2"
}
