//! The images in the lab's registry, made from the pinned programs and the root file system's libraries.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::Build;
use super::oci::Image;
use super::pins::{COREDNS_TAG, ETCD_TAG, NGINX_TAG};
use crate::step::{output, tool, write};

const PAUSE: &str = include_str!("../../assets/pause.c");

/// The code that makes the images is their recipe.
pub const RECIPE: &str = concat!(
    include_str!("images.rs"),
    include_str!("oci.rs"),
    include_str!("../../assets/pause.c"),
    include_str!("../../assets/add-ons/api.sh"),
    include_str!("../../assets/add-ons/cni-plugin.sh"),
    include_str!("../../assets/add-ons/device-plugin.sh"),
    include_str!("../../assets/add-ons/network.sh")
);

const ADD_ON_SCRIPTS: [(&str, &str); 4] = [
    ("api.sh", include_str!("../../assets/add-ons/api.sh")),
    ("cni-plugin", include_str!("../../assets/add-ons/cni-plugin.sh")),
    ("device-plugin", include_str!("../../assets/add-ons/device-plugin.sh")),
    ("network", include_str!("../../assets/add-ons/network.sh")),
];

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
const LOADER: &str = "ld-linux-x86-64.so.2";

/// Where an image's libraries come from.
struct Rootfs<'a>(&'a Path);

/// One release's images. `server` is the folder with the control plane's programs, and `node` has kube-proxy.
pub fn build_kubernetes(
    rootfs: &Path,
    version: &str,
    server: &Path,
    node: &Path,
    build: &Build,
) -> Result<()> {
    let (rootfs, store, tag) = (Rootfs(rootfs), &build.target, format!("v{version}"));
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        rootfs.image_of(server, name)?.store(store, name, &[&tag])?;
    }
    rootfs.kube_proxy(node)?.store(store, "kube-proxy", &[&tag])
}

/// The images that are the same for every version of Kubernetes.
pub fn build_common(rootfs: &Path, debian: &Path, coredns: &Path, build: &Build) -> Result<()> {
    let (rootfs, store) = (Rootfs(rootfs), &build.target);
    rootfs.etcd(debian)?.store(store, "etcd", &[ETCD_TAG])?;
    rootfs.busybox(debian)?.store(store, "busybox", &["1.35", "latest"])?;
    let coredns = rootfs.image_of(coredns, "coredns")?.into_entrypoint();
    coredns.store(store, "coredns", &[COREDNS_TAG])?;
    rootfs.add_ons(debian, build)?.store(store, "lab-add-ons", &["1"])?;
    // Each kubeadm asks for its own tag.
    pause(build)?.store(store, "pause", &["3.9", "3.10", "3.10.1"])
}

/// Debian's nginx, started as the official image starts it. Its stream module is not built in.
pub fn build_nginx(rootfs: &Path, packages: &Path, build: &Build) -> Result<()> {
    let (program, module) = ("usr/sbin/nginx", "usr/lib/nginx/modules/ngx_stream_module.so");
    let mut image = Image::running(&format!("/{program}"));
    image.arguments(&["-g", &format!("load_module /{module}; user nobody nogroup; daemon off;")]);
    Rootfs(rootfs).add_program(&mut image, program, packages.join(program))?;
    image.file(module, packages.join(module));
    for path in ["etc/passwd", "etc/group"] {
        image.file(path, rootfs.join(path));
    }
    for path in ["run", "var/lib/nginx", "var/log/nginx"] {
        image.folder(path);
    }
    image.store(&build.target, "library/nginx", &[NGINX_TAG])
}

fn pause(build: &Build) -> Result<Image> {
    let (source, program) = (build.scratch.join("pause.c"), build.scratch.join("pause"));
    write(&source, PAUSE)?;
    build.log.run(tool("gcc").args(["-static", "-Os", "-s", "-o"]).args([&program, &source]))?;
    let mut image = Image::running("/pause");
    image.file("/pause", program);
    Ok(image.into_entrypoint())
}

impl Rootfs<'_> {
    fn image_of(&self, folder: &Path, name: &str) -> Result<Image> {
        let path = format!("/usr/local/bin/{name}");
        let mut image = Image::running(&path);
        self.add_program(&mut image, &path, folder.join(name))?;
        Ok(image)
    }

    fn kube_proxy(&self, node: &Path) -> Result<Image> {
        let mut image = self.image_of(node, "kube-proxy")?;
        for path in ["usr/sbin/xtables-nft-multi", "usr/sbin/nft"] {
            self.add_program(&mut image, path, self.0.join(path))?;
        }
        for family in ["iptables", "ip6tables"] {
            for suffix in ["", "-save", "-restore"] {
                image.link(&format!("/usr/sbin/{family}{suffix}"), "xtables-nft-multi");
            }
        }
        // iptables loads its extensions as it goes, and some of them need libm.
        let extensions = format!("{LIBRARIES}/xtables");
        for entry in fs::read_dir(self.0.join(&extensions))? {
            let entry = entry?;
            image.file(&format!("{extensions}/{}", entry.file_name().display()), entry.path());
        }
        self.add_library(&mut image, "libm.so.6");
        Ok(image)
    }

    fn etcd(&self, debian: &Path) -> Result<Image> {
        let programs = debian.join("usr/bin");
        let mut image = self.image_of(&programs, "etcd")?;
        for name in ["etcdctl", "etcdutl"] {
            self.add_program(&mut image, &format!("/usr/local/bin/{name}"), programs.join(name))?;
        }
        Ok(image)
    }

    fn add_ons(&self, debian: &Path, build: &Build) -> Result<Image> {
        let mut image = self.busybox(debian)?;
        // Before BusyBox's own on the PATH.
        for (name, path) in [("ip", "bin"), ("curl", "bin"), ("bridge", "sbin"), ("nft", "sbin")] {
            let program = self.0.join(format!("usr/{path}/{name}"));
            self.add_program(&mut image, &format!("/usr/sbin/{name}"), program)?;
        }
        for (name, text) in ADD_ON_SCRIPTS {
            write(&build.scratch.join(name), text)?;
            image.file(name, build.scratch.join(name));
        }
        Ok(image)
    }

    fn busybox(&self, debian: &Path) -> Result<Image> {
        let program = debian.join("bin/busybox");
        let mut image = Image::running("/bin/sh");
        for applet in output(self.loader().arg(&program).arg("--list"))?.lines() {
            image.link(&format!("/bin/{applet}"), "busybox");
        }
        self.add_program(&mut image, "/bin/busybox", program)?;
        Ok(image)
    }

    /// Adds a program with its libraries. Even one that needs none may name the loader.
    fn add_program(&self, image: &mut Image, path: &str, source: PathBuf) -> Result<()> {
        // The loader crashes on listing a static program.
        if self.loader().arg("--verify").arg(&source).status()?.code() != Some(1) {
            let listing = output(self.loader().arg("--list").arg(&source))
                .with_context(|| format!("cannot list the libraries of {}", source.display()))?;
            for library in libraries(&listing) {
                self.add_library(image, library);
            }
        }
        image.file(&format!("/lib64/{LOADER}"), self.0.join(LIBRARIES).join(LOADER));
        image.file(path, source);
        Ok(())
    }

    fn add_library(&self, image: &mut Image, name: &str) {
        let path = format!("{LIBRARIES}/{name}");
        image.file(&path, self.0.join(&path));
    }

    /// The root file system's loader, so that the machine's own libraries play no part.
    fn loader(&self) -> Command {
        let libraries = self.0.join(LIBRARIES);
        let mut command = tool(libraries.join(LOADER));
        command.arg("--library-path").arg(libraries);
        command
    }
}

/// The libraries that the loader's `--list` names, without the loader itself and the kernel's own.
fn libraries(listing: &str) -> impl Iterator<Item = &str> {
    let names = listing.lines().filter_map(|line| Some(line.split_once(" => ")?.0.trim()));
    names.filter(|name| !name.contains('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_libraries_are_taken_from_the_loaders_list() {
        let listing = "\tlinux-vdso.so.1 (0x1)
\tlibc.so.6 => /a b/libc.so.6 (0x2)
\t/lib64/ld-linux-x86-64.so.2 => /a b/ld-linux-x86-64.so.2 (0x3)
";
        assert_eq!(libraries(listing).collect::<Vec<_>>(), ["libc.so.6"]);
        assert_eq!(libraries("\tstatically linked\n").count(), 0);
    }
}
