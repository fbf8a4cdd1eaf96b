# shellcheck shell=sh
# Gets the programs from checksummed downloads. FOLDERS has a line "VERSION ADDRESS" for each version.
: "${FOLDERS?}"

# fetch VERSION PROGRAM
fetch() {
    [ ! -e "$STAGED/$1/$2" ] || return 0
    mkdir -p "$DOWNLOADS" "$STAGED/$1"
    download "$(for_this_host "$(printf '%s\n' "$FOLDERS" | sed -n "s|^$1 \(.*[^/]\)/*$|\1|p")")/$2" "$2"
    chmod 755 "$DOWNLOADS/$2"
    mv "$DOWNLOADS/$2" "$STAGED/$1/$2"
    rm -rf "$DOWNLOADS"
}

fetch_kubeadm() {
    fetch "$1" kubeadm
}

# A mirror need not have kubectl, and a link to one belongs to whoever made that.
fetch_kubelet() {
    fetch "$1" kubelet
    ! have kubectl || [ -L "$(command -v kubectl)" ] || (fetch "$2" kubectl) 2>/dev/null || true
}

# install_programs KUBELET_VERSION KUBEADM_VERSION
install_programs() {
    for program in "$2/kubeadm" "$2/kubectl" "$1/kubelet"; do
        [ ! -e "$STAGED/$program" ] || place "$STAGED/$program" /usr/local/bin
    done
}
