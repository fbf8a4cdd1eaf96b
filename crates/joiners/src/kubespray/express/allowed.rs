//! The only files that ever leave a sibling.

use std::fs::File;
use std::io;

use tar::EntryType;

/// A `*` stands for part of one name. A folder comes before its files, and without its contents.
/// A shell expands them too.
pub(super) const PATHS: &str = "
    usr/local/bin/containerd usr/local/bin/containerd-shim* usr/local/bin/containerd-stress
    usr/local/bin/ctr usr/local/bin/runc
    usr/local/bin/crictl usr/local/bin/nerdctl usr/local/bin/kubelet usr/local/bin/kubeadm
    usr/local/bin/calicoctl usr/local/bin/calicoctl.sh usr/local/bin/kubernetes-scripts
    usr/libexec/kubernetes/kubelet-plugins/volume/exec var/lib/cni var/lib/calico

    opt/cni/bin opt/cni/bin/bandwidth opt/cni/bin/bridge opt/cni/bin/dhcp opt/cni/bin/dummy
    opt/cni/bin/firewall opt/cni/bin/host-device opt/cni/bin/host-local opt/cni/bin/ipvlan
    opt/cni/bin/loopback opt/cni/bin/macvlan opt/cni/bin/portmap opt/cni/bin/ptp opt/cni/bin/sbr
    opt/cni/bin/static opt/cni/bin/tap opt/cni/bin/tuning opt/cni/bin/vlan opt/cni/bin/vrf
    etc/cni/net.d

    etc/containerd etc/containerd/config.toml etc/containerd/cri-base.json etc/containerd/certs.d
    etc/containerd/certs.d/*/hosts.toml etc/containerd/certs.d/*/*.crt
    etc/crictl.yaml etc/nerdctl/nerdctl.toml
    etc/systemd/system/containerd.service etc/systemd/system/kubelet.service

    etc/kubernetes etc/kubernetes/ssl etc/kubernetes/pki etc/kubernetes/manifests
    etc/kubernetes/manifests/nginx-proxy.yml etc/nginx etc/nginx/nginx.conf
    etc/kubernetes/manifests/haproxy.yml etc/haproxy etc/haproxy/haproxy.cfg

    etc/modules-load.d/kubespray-br_netfilter.conf etc/modules-load.d/kube_proxy-ipvs.conf
    etc/modules-load.d/ip_vs*.conf etc/modules-load.d/nf_*.conf
    etc/modprobe.d/ip_vs*.conf etc/modprobe.d/nf_*.conf
    etc/NetworkManager/conf.d/calico.conf etc/NetworkManager/conf.d/k8s.conf
";

/// The only link, and where it may lead.
const LINK: (&str, [&str; 2]) = ("etc/kubernetes/pki", ["/etc/kubernetes/ssl", "ssl"]);
const SPECIAL_BITS: u32 = 0o6000;

/// Those that Kubespray installs on one system or another. A new host gets the ones that its
/// sibling has.
pub(super) const PACKAGES: &str = "apparmor apparmor-parser apt-transport-https bash-completion \
    conntrack conntrack-tools container-selinux curl device-mapper device-mapper-libs e2fsprogs \
    ebtables gnupg iproute iproute2 ipset iptables iptables-nft iputils iputils-ping ipvsadm \
    libseccomp libseccomp2 mergerfs nftables nss openssl python3-apt python3-libselinux rsync \
    socat software-properties-common tar unzip xfsprogs";

fn is_allowed(path: &str) -> bool {
    let fits = |(pattern, name): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => {
            !name.starts_with('.')
                && name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
        }
        None => pattern == name,
    };
    PATHS.split_whitespace().any(|pattern| {
        pattern.split('/').count() == path.split('/').count()
            && pattern.split('/').zip(path.split('/')).all(fits)
    })
}

/// An archive is unpacked as root, so it is held to the list whoever has made it.
pub(super) fn check_archive(file: &File) -> io::Result<()> {
    let mut archive = tar::Archive::new(file);
    for entry in archive.entries_with_seek()? {
        let entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).trim_end_matches('/').to_owned();
        let is_plain = match entry.header().entry_type() {
            EntryType::Regular => entry.header().mode()? & SPECIAL_BITS == 0,
            EntryType::Directory => true,
            EntryType::Symlink => {
                let target = entry.link_name_bytes().unwrap_or_default();
                path == LINK.0 && LINK.1.iter().any(|known| known.as_bytes() == &*target)
            }
            _ => false,
        };
        if !is_plain || !is_allowed(&path) {
            return Err(io::Error::other(format!(
                "it holds {path:?} in a form or place that is never copied"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
pub(super) mod tests {
    use std::io::{Seek, Write};

    use super::*;

    pub fn archive(path: &str, kind: EntryType, mode: u32, link: &str) -> Vec<u8> {
        let mut header = tar::Header::new_gnu();
        // The builder itself would refuse a path that leads upwards.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(0);
        header.set_cksum();
        let mut builder = tar::Builder::new(Vec::new());
        builder.append(&header, io::empty()).unwrap();
        builder.into_inner().unwrap()
    }

    fn passes(path: &str, kind: EntryType, mode: u32, link: &str) -> bool {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&archive(path, kind, mode, link)).unwrap();
        file.rewind().unwrap();
        check_archive(&file).is_ok()
    }

    #[test]
    fn only_listed_files_pass() {
        for path in
            ["usr/local/bin/containerd-shim-runc-v2", "etc/containerd/certs.d/a:5000/hosts.toml"]
        {
            assert!(passes(path, EntryType::Regular, 0o755, ""), "{path}");
        }
        for path in [
            "etc/kubernetes/kubelet.conf",
            "etc/kubernetes/kubeadm-client.conf",
            "etc/kubernetes/ssl/ca.key",
            "etc/cni/net.d/calico-kubeconfig",
            "etc/containerd/certs.d/a/client.key",
            "etc/containerd/certs.d/../hosts.toml",
            "/etc/crictl.yaml",
            "var/lib/kubelet/pki/kubelet.key",
        ] {
            assert!(!passes(path, EntryType::Regular, 0o644, ""), "{path}");
        }
    }

    #[test]
    fn no_link_device_or_setuid_program_passes_but_kubesprays_own_link() {
        assert!(passes("etc/kubernetes/pki", EntryType::Symlink, 0o777, "/etc/kubernetes/ssl"));
        assert!(!passes("etc/kubernetes/pki", EntryType::Symlink, 0o777, "/root"));
        assert!(!passes("etc/nginx", EntryType::Symlink, 0o777, "/etc/kubernetes/ssl"));
        assert!(!passes("etc/crictl.yaml", EntryType::Link, 0o644, "etc/shadow"));
        assert!(!passes("etc/crictl.yaml", EntryType::Char, 0o644, ""));
        assert!(!passes("usr/local/bin/runc", EntryType::Regular, 0o4755, ""));
    }
}
