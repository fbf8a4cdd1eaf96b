//! Where the cluster's hosts are reached.

use std::collections::BTreeMap;

use poolkeeper_model::{
    Failure, Host, KnownHost, Machine, Node, NodeHost, Patcher, Role, Snapshot,
};

use crate::Backends;

/// The Node's among these hosts. A simulated machine is known by its machine ID alone.
pub fn host_of(hosts: &[KnownHost], node: &Node) -> Result<NodeHost, Failure> {
    let known = hosts.iter().find(|known| known.node == node.name).map(|known| known.host.clone());
    let simulated =
        || (!node.has_host).then(|| Host { name: node.name.clone(), ..Host::default() });
    let host =
        known.or_else(simulated).ok_or_else(|| Failure::blocked("its address is not known"))?;
    Ok(NodeHost { host, machine_id: node.machine_id.clone() })
}

impl Backends {
    pub fn patcher(&self, node: &Node) -> Result<&dyn Patcher, Failure> {
        let found = match node.has_host {
            true => self.host_ops.as_deref().map(|host_ops| host_ops as &dyn Patcher),
            false => self.joiners.values().find_map(|joiner| joiner.patcher()),
        };
        found.ok_or_else(|| Failure::refused("the site has no way to log in to its host"))
    }

    /// The hosts that the joiners' own files name.
    pub async fn listed_hosts(&self) -> Vec<KnownHost> {
        let listed = self.joiners.values().map(|joiner| joiner.known_hosts());
        futures::future::join_all(listed).await.concat()
    }

    /// Where each node is reached, and each etcd host that is no node. A simulated cluster has none.
    pub async fn hosts(&self, snapshot: &Snapshot) -> Vec<KnownHost> {
        if !snapshot.nodes.values().any(|node| node.has_host) {
            return Vec::new();
        }
        let listed = self.listed_hosts().await.into_iter();
        let mut listed: BTreeMap<String, KnownHost> =
            listed.map(|known| (known.node.clone(), known)).collect();
        let real = snapshot.nodes.values().filter(|node| node.has_host);
        let mut roles: BTreeMap<&str, Role> = real.map(|node| (&*node.name, node.role())).collect();
        let begun = snapshot.machines.values().filter(|machine| machine.status.has_begun_join());
        let joined = begun.filter(|machine| !machine.status.is_unjoined());
        roles.extend(joined.map(|machine| (machine.name(), machine.spec.role)));

        let known = |(name, role): (&str, Role)| {
            let machine = snapshot.machines.get(name);
            let reported = snapshot.nodes.get(name).and_then(|node| node.address.clone());
            let recorded = machine.and_then(|machine| machine.status.address.clone());
            let at = |address| Host { name: name.into(), address, ..Host::default() };
            let (in_inventory, aliases) =
                listed.remove(name).map(|known| (known.host, known.aliases)).unzip();
            let host = match machine.filter(|machine| !machine.spec.external) {
                Some(machine) => self.provided(snapshot, machine).or(recorded.map(at)),
                None => in_inventory.or(reported.clone().or(recorded).map(at)),
            }?;
            let host_key =
                machine.and_then(|machine| machine.status.host_key.clone()).or(host.host_key);
            let node_address = host.node_address.or(reported);
            let host = Host { name: name.into(), host_key, node_address, ..host };
            Some(KnownHost { node: name.into(), role, host, aliases: aliases.unwrap_or_default() })
        };
        let mut hosts: Vec<KnownHost> = roles.into_iter().filter_map(known).collect();
        hosts.extend(listed.into_values().filter(|known| known.role == Role::Etcd));
        hosts
    }

    fn provided(&self, snapshot: &Snapshot, machine: &Machine) -> Option<Host> {
        let (provider, id) =
            (machine.spec.provider.as_ref()?, machine.status.provider_id.as_ref()?);
        self.providers.get(provider)?.listed_host(id).or_else(|| {
            let listing = &snapshot.site.providers.get(provider)?.answer()?.listing;
            listing.instances.iter().find(|instance| instance.id == *id)?.host.clone()
        })
    }
}
