//! Every download but the root file system's, by name, version, build and checksum.

use poolkeeper_sandbox::conda::{Format, Package};

use super::apt::Deb;

/// The version of the cluster that a lab starts with.
pub const KUBERNETES_VERSION: &str = "1.34.3";
/// The other version that the file server has, for workers.
pub const OLDER_KUBERNETES_VERSION: &str = "1.33.4";
pub const ETCD_TAG: &str = "3.5.16-0";
pub const ETCD_VERSION: &str = "3.5.16";
pub const CONTAINERD_VERSION: &str = "1.7.24";
pub const RUNC_VERSION: &str = "1.1.5";
pub const CNI_VERSION: &str = "1.1.1";
pub const NGINX_TAG: &str = "1.22.1";

const fn conda(
    name: &'static str,
    (version, build): (&'static str, &'static str),
    sha256: &'static str,
) -> Package {
    Package { name, version, build, subdir: "linux-64", sha256, format: Format::Conda }
}

const CURRENT: (&str, &str) = (KUBERNETES_VERSION, "h6950dcc_0");
const OLDER: (&str, &str) = (OLDER_KUBERNETES_VERSION, "hc050d84_0");

pub const CONDA_SERVER: Package = conda(
    "kubernetes-server",
    CURRENT,
    "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
);

/// The first also has the cluster's kube-proxy.
pub const CONDA_CLIENTS_AND_NODES: [Package; 4] = [
    conda(
        "kubernetes-node",
        CURRENT,
        "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    ),
    conda(
        "kubernetes-client",
        CURRENT,
        "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    ),
    conda(
        "kubernetes-node",
        OLDER,
        "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
    ),
    conda(
        "kubernetes-client",
        OLDER,
        "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1",
    ),
];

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
