//! The address plan. Every lab has the same one, since each is a network of its own.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};

/// The lab's end of the bridge: the router, the registry, the file server and the load balancer.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
pub const HTTP_PORT: u16 = 5000;
pub const API_PORT: u16 = 6443;

/// The image registry, as hosts name it.
pub const REGISTRY: &str = "registry.lab:5000";
/// The file server, as hosts name it.
pub const FILES: &str = "http://files.lab:5000";
/// The load balancer of the Kubernetes API, as hosts name it.
pub const API: &str = "api.lab:6443";

pub const POD_NETWORK: &str = "10.244.0.0/16";
pub const SERVICE_NETWORK: &str = "10.96.0.0/16";

/// `/etc/hosts` for everything in the lab: only pods have DNS.
pub fn hosts_file() -> String {
    format!("127.0.0.1 localhost\n{GATEWAY} registry.lab files.lab api.lab\n")
}

/// What a host was made for. It may have become something else since. Its text begins a host's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Role {
    #[display("cp")]
    ControlPlane,
    Worker,
    Spare,
}

impl Role {
    const ALL: [Role; 3] = [Role::ControlPlane, Role::Worker, Role::Spare];

    /// The last octet before the role's first host, and how many hosts follow it.
    fn range(self) -> (u8, u8) {
        match self {
            Role::ControlPlane => (10, 9),
            Role::Worker => (20, 9),
            Role::Spare => (30, 220),
        }
    }

    /// The first `count` hosts of this role.
    pub fn hosts(self, count: usize) -> Result<Vec<Host>> {
        let (_, most) = self.range();
        let plural = match self {
            Role::ControlPlane => "control planes",
            Role::Worker => "workers",
            Role::Spare => "spare hosts",
        };
        ensure!(count <= usize::from(most), "a lab has room for {most} {plural}, not {count}");
        let all = (1..=most).map(|number| Host { role: self, number });
        Ok(all.take(count).collect())
    }
}

/// One host of a lab, such as `spare2`. Everything about its place in the network follows from its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host {
    role: Role,
    number: u8,
}

impl Host {
    pub(crate) const FIRST_CONTROL_PLANE: Host = Host { role: Role::ControlPlane, number: 1 };

    pub(crate) fn named(name: &str) -> Option<Host> {
        Role::ALL.into_iter().find_map(|role| {
            let number = name.strip_prefix(&role.to_string())?.parse().ok()?;
            let host = Host { role, number };
            ((1..=role.range().1).contains(&number) && host.name() == name).then_some(host)
        })
    }

    pub fn role(self) -> Role {
        self.role
    }

    pub fn name(self) -> String {
        format!("{}{}", self.role, self.number)
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.octet())
    }

    pub(crate) fn mac(self) -> String {
        format!("02:77:00:00:00:{:02x}", self.octet())
    }

    fn octet(self) -> u8 {
        self.role.range().0 + self.number
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.name())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn every_host() -> Vec<Host> {
        Role::ALL.into_iter().flat_map(|role| role.hosts(role.range().1.into()).unwrap()).collect()
    }

    #[test]
    fn a_name_settles_a_hosts_place() {
        let host = Host::named("spare1").unwrap();
        assert_eq!(host.address().to_string(), "10.77.0.31");
        assert_eq!(host.mac(), "02:77:00:00:00:1f");
        for host in every_host() {
            assert_eq!(Host::named(&host.name()), Some(host));
        }
    }

    #[test]
    fn no_two_hosts_share_an_address() {
        let hosts = every_host();
        let addresses: BTreeSet<_> = hosts.iter().map(|host| host.address()).collect();
        assert_eq!(addresses.len(), hosts.len());
        assert!(!addresses.contains(&GATEWAY));
        assert!(addresses.iter().all(|address| address.octets()[3] < 255));
    }

    #[test]
    fn other_names_are_not_hosts() {
        for name in ["", "cp", "cp0", "cp01", "cp+1", "cp10", "spare999", "web-01"] {
            assert_eq!(Host::named(name), None, "{name}");
        }
    }

    #[test]
    fn too_many_hosts_are_refused() {
        let error = Role::ControlPlane.hosts(10).unwrap_err();
        assert_eq!(error.to_string(), "a lab has room for 9 control planes, not 10");
    }
}
