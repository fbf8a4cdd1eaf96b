#!/bin/sh
# Runs on a lab host. Packs the lab's binaries into an unsigned flat apt repository for each
# version, with the names and paths of the official packages, and a containerd that needs adapting.
set -eu
files=$1
shift
arch=$(dpkg --print-architecture)
cd "$(mktemp -d -p /var/tmp)"

# pack NAME VERSION [DEPENDS]: from the folder NAME, into the present repository.
pack() {
    mkdir -p "$1/DEBIAN"
    printf 'Package: %s\nVersion: %s\nArchitecture: %s\nMaintainer: lab\nDescription: %s\n%b' \
        "$1" "$2" "$arch" "$1" "${3:+Depends: $3\n}" >"$1/DEBIAN/control"
    deb=$repository/$1.deb
    dpkg-deb -Znone --build "$1" "$deb" >/dev/null
    printf '%s\nFilename: ./%s.deb\nSize: %s\nSHA256: %s\n\n' "$(cat "$1/DEBIAN/control")" "$1" \
        "$(stat -c %s "$deb")" "$(openssl dgst -sha256 -r "$deb" | cut -d ' ' -f 1)" >>"$repository/Packages"
    rm -r "$1"
}

program() {
    curl -fsS --create-dirs -o "$2" "$files/$1"
    chmod 755 "$2"
}

runtime() {
    mkdir -p containerd/usr containerd/etc/containerd kubernetes-cni/opt/cni/bin
    curl -fsS "$files/containerd/containerd-linux-$arch.tar.gz" | tar -xz -C containerd/usr
    # CRI is off, as in Docker's package, and the CNI plugins are where Debian's looks.
    cat >containerd/etc/containerd/config.toml <<'END'
version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri"]
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
sandbox_image = "registry.lab:5000/pause:3.10.1"
cni.bin_dir = "/usr/lib/cni"
END
    pack containerd 1.7.0-1 runc
    program "runc/runc.$arch" runc/usr/sbin/runc
    pack runc 1.1.0-1
    curl -fsS "$files/cni/cni-plugins-linux-$arch.tgz" | tar -xz -C kubernetes-cni/opt/cni/bin
    pack kubernetes-cni 1.1.1-1.1
}

for version in "$@"; do
    repository=/var/repository/v${version%.*}
    mkdir -p "$repository"
    [ "$version" != "$1" ] || runtime
    for name in kubelet kubeadm; do
        program "kubernetes/v$version/bin/linux/$arch/$name" "$name/usr/bin/$name"
        pack "$name" "$version-1.1"
    done
    printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru)" \
        "$(sha256sum <"$repository/Packages" | cut -d ' ' -f 1)" "$(stat -c %s "$repository/Packages")" >"$repository/Release"
done
