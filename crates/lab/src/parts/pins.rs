//! Every download but the root file system's, by name, version, build and checksum.

use anyhow::{Context, Result};
use poolkeeper_sandbox::conda::{Format, Package};

use super::apt::Deb;

/// The version of the cluster that a lab starts with, unless another is asked for.
pub const KUBERNETES_VERSION: &str = "1.34.3";
/// The other version that the file server has, for workers.
pub const OLDER_KUBERNETES_VERSION: &str = "1.33.4";
pub const ETCD_TAG: &str = "3.5.16-0";
pub const ETCD_VERSION: &str = "3.5.16";
pub const CONTAINERD_VERSION: &str = "1.7.24";
pub const RUNC_VERSION: &str = "1.1.5";
pub const CNI_VERSION: &str = "1.1.1";
pub const NGINX_TAG: &str = "1.22.1";

pub const COREDNS: Package = Package {
    name: "coredns",
    version: "1.8.4",
    build: "ha8f183a_0",
    subdir: "linux-64",
    sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
    format: Format::TarBz2,
};
pub const COREDNS_TAG: &str = "v1.8.4";

/// One version of Kubernetes on conda-forge, with the checksum of each of its packages.
#[derive(Clone, Copy)]
pub struct Release {
    pub version: &'static str,
    build: &'static str,
    server: &'static str,
    node: &'static str,
    client: &'static str,
}

/// The newest first, and one for each minor version.
pub const RELEASES: [Release; 6] = [
    Release {
        version: KUBERNETES_VERSION,
        build: "h6950dcc_0",
        server: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        node: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        client: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    },
    Release {
        version: OLDER_KUBERNETES_VERSION,
        build: "hc050d84_0",
        server: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
        node: "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
        client: "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1",
    },
    Release {
        version: "1.32.3",
        build: "h6d84b8b_0",
        server: "2eef4c59ad4505b7b42c3e5aff72bb62fffa1d1c58f8ed8c90a339ff5f58cf6d",
        node: "063ee1d817ee574d52bc037651c96b7dcb7c832fc228fb705bc52a88fec86786",
        client: "387729132844fb0c71fce73adeb1502a05d52b1ec94299d3794b7d842e96cc0c",
    },
    Release {
        version: "1.31.4",
        build: "h6d84b8b_0",
        server: "ff4ff75dcfa1b8642d89129c31eca5b10898364553d1e4a8815766a5e8a636f8",
        node: "9e274292d2ea18eafc4901e1343a4efd36bb8ed441d2cdd24498a3ec4d421006",
        client: "88cc0f8eec6115f9139d5d30ebad3f3e1c67480bb327ace3e45e1853258b5a56",
    },
    Release {
        version: "1.30.3",
        build: "haa56f51_0",
        server: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
        node: "f68ae0e802d5db2bdbdb46b512a7b64fcf3eac339c10330ce77e48ec2581595e",
        client: "88b0ac855600f255ae60a4c58a11ceee2258e520e3f9d2a90dead86ffe89f1a5",
    },
    Release {
        version: "1.29.4",
        build: "hca7a7c1_0",
        server: "5faca8d0481bde579f00d1fda0b4a97e0b33f36526a9ea1188a75a0fbfe381d3",
        node: "1b2c35e8f021cb8aa0f98c54456645bb42dd646ad32a060bf58ab0fb7942db6b",
        client: "ca4a46621883ace084fc4ce3ccc36850f15f0e860b1e997f04aa88b3aeb664c9",
    },
];

impl Release {
    /// By its whole version, or by one like 1.31.
    pub fn named(version: &str) -> Result<Self> {
        let wanted = version.trim_start_matches('v');
        let is_wanted = |release: &Self| {
            release.version == wanted || release.version.starts_with(&format!("{wanted}."))
        };
        RELEASES.into_iter().find(is_wanted).filter(|_| wanted.contains('.')).with_context(|| {
            let known = RELEASES.map(|release| release.version).join(", ");
            format!("the lab has no Kubernetes {version}; it has {known}")
        })
    }

    /// This release and every later one, the oldest first.
    pub fn and_later(self) -> impl Iterator<Item = Self> {
        RELEASES.into_iter().rev().skip_while(move |known| known.version != self.version)
    }

    pub fn previous(self) -> Option<Self> {
        RELEASES.into_iter().skip_while(|known| known.version != self.version).nth(1)
    }

    fn package(&self, name: &'static str, sha256: &'static str) -> Package {
        let Self { version, build, .. } = *self;
        Package { name, version, build, subdir: "linux-64", sha256, format: Format::Conda }
    }

    pub fn server(&self) -> Package {
        self.package("kubernetes-server", self.server)
    }

    /// kubeadm, the kubelet and kube-proxy.
    pub fn node(&self) -> Package {
        self.package("kubernetes-node", self.node)
    }

    pub fn client(&self) -> Package {
        self.package("kubernetes-client", self.client)
    }
}

/// Trixie's containerd and etcd run on bookworm's glibc; its runc does not. Bookworm's etcd 3.4 lacks the
/// endpoints that kubeadm's probes ask for.
pub const DEBIAN: [Deb; 6] = [
    Deb {
        suite: "trixie",
        name: "containerd",
        version: "1.7.24~ds1-6+deb13u1",
        sha256: "ed708deb96fe476a3bce4efa5c0538dfbcf717ab9a7c7944ba7260342c25899c",
    },
    Deb {
        suite: "trixie",
        name: "etcd-server",
        version: "3.5.16-4",
        sha256: "0875921bb0d023f2af9b8e15cdfbe417a03e65731345fb832c40f9c2dd72967b",
    },
    Deb {
        suite: "trixie",
        name: "etcd-client",
        version: "3.5.16-4",
        sha256: "7eb67e305ba2ce523a5a0b29bf88750ded3f724769c7111a83382b7909f9977b",
    },
    Deb {
        suite: "bookworm",
        name: "runc",
        version: "1.1.5+ds1-1+deb12u1",
        sha256: "a00351f8c0318de0b424ecf5cd0fdb69880a89f3511cae4f6fff7de3e57881c5",
    },
    Deb {
        suite: "bookworm",
        name: "containernetworking-plugins",
        version: "1.1.1+ds1-3+b5",
        sha256: "4cac8143474d1249b19f7b0e80b8d0daaa6dfdaa8bd514bc468d38d4a108099f",
    },
    Deb {
        suite: "bookworm",
        name: "busybox",
        version: "1:1.35.0-4+deb12u1+b1",
        sha256: "4b355fad07d4fe1f5aa282e949281f8dcb7bcdebb023d7e40f4f8fe475e21e29",
    },
];

/// For the proxy through which Kubespray's workers reach the API.
pub const NGINX: [Deb; 2] = [
    Deb {
        suite: "bookworm",
        name: "nginx",
        version: "1.22.1-9+deb12u9",
        sha256: "4e7b52f8b31f26d77ffb5c427c41e36223e81b047242ecfa8dc1d7f939734885",
    },
    Deb {
        suite: "bookworm",
        name: "libnginx-mod-stream",
        version: "1.22.1-9+deb12u9",
        sha256: "ebf252d4575be721198ed225589bb02052b88cc28a7932d4ae9f471a1eb89d2e",
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_knows_those_before_and_after_it() {
        let around = |version| {
            let release = Release::named(version).unwrap();
            let later: Vec<_> = release.and_later().map(|later| later.version).collect();
            (release.previous().map(|previous| previous.version), later)
        };
        assert_eq!(around("1.32"), (Some("1.31.4"), vec!["1.32.3", "1.33.4", "1.34.3"]));
        assert_eq!(around("1.34"), (Some("1.33.4"), vec!["1.34.3"]));
        assert_eq!(around("1.29").0, None);
    }
}
