# shellcheck shell=sh
# Installs the kubelet and kubeadm at their exact versions, and PACKAGES, with dnf or yum.
# REPOSITORIES has a line "ID ADDRESS KEY" for each repository.
: "${REPOSITORIES?}" "${PACKAGES?}" "${KUBELET_VERSION?}" "${KUBEADM_VERSION?}"

# They are enabled only for this script, so that no upgrade moves a node to another version.
sections=$(printf '%s\n' "$REPOSITORIES" | while read -r id address key; do
    printf '[poolkeeper-%s]\nname=poolkeeper-%s\nbaseurl=%s\nenabled=0\ngpgcheck=1\ngpgkey=%s\n\n' \
        "$id" "$id" "$address" "$key"
done)
put /etc/yum.repos.d/poolkeeper.repo "$sections" || true

if have dnf; then manager=dnf; else manager=yum; fi
# shellcheck disable=SC2086 # PACKAGES is a list of checked names.
quietly $manager install -y --enablerepo='poolkeeper-*' \
    "kubelet-$KUBELET_VERSION" "kubeadm-$KUBEADM_VERSION" $PACKAGES ||
    fail "$manager install failed; check that install.packages.rpm has these versions"
hash -r
export CHANGED=yes
