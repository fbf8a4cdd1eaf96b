//! The `ansible-playbook` commands that add and remove hosts, each with the narrowest limit.

use std::net::IpAddr;

use itertools::Itertools;
use poolkeeper_ansible::kubespray::{
    CLUSTER, CONTROL_PLANE, Cluster, ETCD, IMPLIED, Member, NODES, ROUTE_REFLECTORS, literal,
};
use poolkeeper_ansible::{Owner, Vars};
use poolkeeper_model::{
    Context, Failure, Host, JoinRequest, JoinToken, KnownHost, Role, Taint, Version,
};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{Config, Gathering, refusal};
use crate::playbook::{CONNECTION, Overlay, Play, Target, host_of};

pub(super) const FACTS: &str = "playbooks/facts.yml";
pub(super) const SCALE: &str = "scale.yml";
pub(super) const INSTALL: &str = "cluster.yml";
pub(super) const REMOVE: &str = "remove-node.yml";

const PER_HOST: [&str; 2] = ["kube_version", "kubelet_custom_flags"];
/// From this release on, versions are written without a `v`.
const PLAIN_VERSIONS: Version = Version::new(2, 28, 0);

/// From this release on, each host's address is a fact of its own.
const NO_FALLBACK_IPS: Version = Version::new(2, 27, 0);

/// A version as that release of Kubespray wants it.
pub(super) fn written(version: Version, kubespray: Option<Version>) -> String {
    let prefix = if kubespray.is_some_and(|release| release < PLAIN_VERSIONS) { "v" } else { "" };
    format!("{prefix}{version}")
}

/// The cluster's present hosts.
pub(super) struct Surroundings<'a> {
    pub config: &'a Config,
    pub context: &'a Context,
    pub cluster: Cluster<'a>,
    /// Those of `k8s_cluster`, and etcd's own.
    pub members: Vec<Member>,
}

impl<'a> Surroundings<'a> {
    pub fn new(
        config: &'a Config,
        context: &'a Context,
        cluster: Cluster<'a>,
    ) -> Result<Self, Failure> {
        let mut members = cluster.members().map_err(refusal)?;
        for host in cluster.hosts_in(ETCD) {
            if members.iter().all(|member| member.name != host) {
                members.push(cluster.member(host).map_err(refusal)?);
            }
        }
        Ok(Self { config, context, cluster, members })
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// Those whose variables a host gets.
    pub fn owners(&self, host: &str) -> Vec<Owner> {
        let is_node = !self.cluster.hosts_in(CONTROL_PLANE).contains(&host);
        let implied = ["all", CLUSTER].into_iter().chain(is_node.then_some(NODES));
        let groups = self.cluster.0.groups_of(host).into_iter().chain(implied);
        groups.map(|group| Owner::Group(group.into())).chain([Owner::Host(host.into())]).collect()
    }

    pub fn first_control_plane(&self) -> Result<&Member, Failure> {
        let first = self.cluster.hosts_in(CONTROL_PLANE).first().and_then(|name| self.member(name));
        first.ok_or_else(|| {
            Failure::refused(format!(
                "the inventory has no host in {CONTROL_PLANE}; is it this cluster's?"
            ))
        })
    }

    /// Fails if the inventory lacks a host that the records say was joined, as an outdated checkout
    /// does.
    pub fn check_current(&self, joiner: &str) -> Result<(), Failure> {
        let known: std::collections::HashSet<&str> =
            self.members.iter().map(|member| member.name.as_str()).collect();
        let joined =
            self.context.nodes.iter().filter(|(_, node)| node.joiner.as_deref() == Some(joiner));
        let missing: Vec<&str> =
            joined.map(|(name, _)| name.as_str()).filter(|name| !known.contains(name)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Failure::blocked(format!(
            "the inventory lacks {}, which poolkeeper has joined, so your copy of it is behind; \
             bring it up to date (git pull), or put each back with `poolkeeper inventory add-host`",
            poolkeeper_model::names::some_of(&missing, 5)
        )))
    }

    /// The hosts besides the new ones that a join may reach, the first control-plane host first.
    pub fn helpers(&self) -> Vec<&Member> {
        let all = (self.config.gather_facts == Gathering::All).then_some(CLUSTER);
        let groups = [CONTROL_PLANE, ETCD, ROUTE_REFLECTORS].into_iter().chain(all);
        let names = groups.flat_map(|group| self.cluster.hosts_in(group)).unique();
        names.filter_map(|name| self.member(name)).collect()
    }

    /// The control-plane and etcd hosts.
    pub fn quorum_hosts(&self) -> Vec<&str> {
        let groups = [CONTROL_PLANE, ETCD].map(|group| self.cluster.hosts_in(group));
        groups.into_iter().flatten().unique().collect()
    }

    /// Those that are reached at an address of their own.
    pub fn known_hosts(&self) -> Vec<KnownHost> {
        let roles = [(CONTROL_PLANE, Role::ControlPlane), (ETCD, Role::Etcd)];
        let roles = roles.map(|(group, role)| (self.cluster.hosts_in(group), role));
        let known = |member: &Member| {
            let role = roles.iter().find(|(hosts, _)| hosts.contains(&member.name.as_str()));
            let host =
                Host { node_address: literal(&member.vars, &["ip"]), ..host_of(member, None)? };
            let aliases =
                ["access_ip", "etcd_access_address"].map(|name| literal(&member.vars, &[name]));
            Some(KnownHost {
                aliases: aliases.into_iter().flatten().collect(),
                node: member.node_name(),
                role: role.map_or(Role::Worker, |(_, role)| *role),
                host,
            })
        };
        self.members.iter().filter(|member| !is_local(member)).filter_map(known).collect()
    }

    /// Kubespray then runs etcd only where it runs an API server.
    pub fn has_etcd_in_pods(&self) -> bool {
        self.setting_is("etcd_deployment_type", "host", &["kubeadm"])
    }

    pub fn setting_is(&self, name: &str, default: &str, wanted: &[&str]) -> bool {
        let Ok(first) = self.first_control_plane() else { return false };
        let value =
            literal(&self.config.settings.extra_vars.0, &[name]).or(literal(&first.vars, &[name]));
        wanted.contains(&value.as_deref().unwrap_or(default))
    }

    pub fn node_address(&self, member: &Member) -> Option<String> {
        self.context.nodes.get(&member.node_name())?.address.clone()
    }

    pub fn host_of(&self, member: &Member) -> Option<Host> {
        let node_address = self.node_address(member).filter(|text| text.parse::<IpAddr>().is_ok());
        let mut host = host_of(member, node_address.clone())?;
        host.address = node_address.filter(|_| is_local(member)).unwrap_or(host.address);
        Some(host)
    }

    /// Kubespray maps old group names only for hosts within the limit, so this does it for all.
    fn with_implied_groups(&self) -> Overlay {
        let mut overlay = Overlay::default();
        for (group, _) in IMPLIED {
            let declared = self.cluster.0.hosts_in(group).len();
            let implied = &self.cluster.hosts_in(group)[declared..];
            implied.iter().for_each(|host| overlay.put(group, host));
        }
        let local = self.members.iter().filter(|member| is_local(member));
        for host in local.filter_map(|member| self.host_of(member)) {
            overlay.set(&host.name, CONNECTION, "ssh");
            overlay.set(&host.name, "ansible_host", host.address.as_str());
        }
        overlay
    }

    /// Kubespray refuses a limited run unless it knows the address of every other host. Gathering
    /// that would change each of them and fail on a dead one, so their Nodes' addresses stand in.
    /// Gathered facts outrank these.
    fn with_stand_ins(&self, targets: &[&str]) -> Overlay {
        let mut overlay = self.with_implied_groups();
        for member in self.members.iter().filter(|member| !targets.contains(&member.name.as_str()))
        {
            let known =
                [literal(&member.vars, &["ip"]), self.node_address(member), member.address()];
            let ip = known.iter().flatten().find_map(|text| text.parse().ok());
            let ip = ip.unwrap_or(IpAddr::from([127, 0, 0, 1]));
            let access = literal(&member.vars, &["access_ip"]);
            let access = access.and_then(|text| text.parse().ok()).unwrap_or(ip);
            let (own, none) = (json!({"address": ip}), json!({}));
            let (v4, v6) = if ip.is_ipv4() { (own, none) } else { (none, own) };
            let facts = [
                ("ansible_default_ipv4", v4),
                ("ansible_default_ipv6", v6),
                ("ansible_hostname", json!(member.name.split('.').next())),
                ("main_ip", json!(ip)),
                ("main_ips", json!([ip])),
                ("main_access_ip", json!(access)),
                ("main_access_ips", json!([access])),
            ];
            facts.into_iter().for_each(|(name, value)| overlay.set(&member.name, name, value));
        }
        overlay
    }

    /// For a playbook that sets up the hosts in its limit.
    pub fn overlay_for(&self, limit: &[&str], kubespray: Option<Version>) -> Overlay {
        let mut overlay = self.with_stand_ins(limit);
        // Kubespray 2.26 knows these only of the hosts in the limit, and asks for every peer's.
        let address = |member: &Member| {
            let known = literal(&member.vars, &["ip"]).or(self.node_address(member));
            Some((member.name.clone(), known.or(member.address())?))
        };
        let fallbacks: Value = self.members.iter().filter_map(address).collect();
        if kubespray.is_some_and(|release| release < NO_FALLBACK_IPS) {
            limit.iter().for_each(|host| overlay.set(host, "fallback_ips", fallbacks.clone()));
        }
        overlay
    }

    pub fn play(&self, playbook: &str, limit: &[&str], overlay: Overlay, vars: Value) -> Play {
        let mut extra = self.config.settings.extra_vars.0.clone();
        extra.extend(vars.as_object().cloned().unwrap_or_default());
        // One at a time means passing through even numbers, which every playbook asserts against.
        let members = [ETCD, CONTROL_PLANE].map(|group| self.cluster.hosts_in(group).len());
        if members.into_iter().find(|count| *count > 0).is_some_and(|count| count.is_multiple_of(2))
        {
            extra.insert("ignore_assert_errors".into(), true.into());
        }
        let options = vec!["--become".into(), format!("--limit={}", limit.join(","))];
        Play { playbook: playbook.into(), targets: Vec::new(), options, vars: extra, overlay }
    }

    pub fn facts(&self, hosts: &[&str]) -> Play {
        let mut play = self.play(FACTS, hosts, self.with_stand_ins(hosts), Value::Null);
        // Without this it also installs packages and sets host names.
        play.options.push("--tags=always".into());
        play
    }

    fn workers_need_etcd_keys(&self) -> bool {
        let plugin = |names| self.setting_is("kube_network_plugin", "calico", names);
        plugin(&["flannel", "cilium"])
            || (plugin(&["calico"]) && self.setting_is("calico_datastore", "kdd", &["etcd"]))
    }

    /// The worker then needs a key that only a play on the first control-plane host makes.
    pub fn needs_control_plane_in_limit(&self) -> bool {
        self.has_etcd_in_pods() && self.workers_need_etcd_keys()
    }

    /// The host on which a worker's etcd certificates are made, if it needs any.
    pub fn etcd_signer(&self) -> Option<&Member> {
        let signs = !self.has_etcd_in_pods() && self.workers_need_etcd_keys();
        self.member(self.cluster.hosts_in(ETCD).first().filter(|_| signs)?)
    }

    /// With `peers`, a control-plane or etcd host joins those, which takes `cluster.yml` on them all.
    pub fn join(
        &self,
        requests: &[&JoinRequest],
        peers: Option<Vec<&str>>,
        unprepared_signer: Option<&str>,
        join_token: &JoinToken,
        kubespray: Option<Version>,
    ) -> Result<Play, Failure> {
        let targets: Vec<&str> =
            requests.iter().map(|request| request.node.name.as_str()).collect();
        let mut limit = targets.clone();
        if let Some(peers) = &peers {
            limit.extend(peers);
        } else if self.needs_control_plane_in_limit() {
            limit.push(&self.first_control_plane()?.name);
        } else {
            limit.extend(unprepared_signer);
        }
        let mut overlay = self.overlay_for(&limit, kubespray);
        // As extra variables, these would outrank what the pool asks for.
        let mut extra = self.config.settings.extra_vars.0.clone();
        extra.retain(|name, _| {
            PER_HOST.contains(&name.as_str()) || name == "kubelet_config_extra_args"
        });
        limit.iter().for_each(|host| overlay.set_all(host, extra.clone()));
        for node in requests.iter().map(|request| &request.node) {
            let mut vars = self.cluster.member(&node.name).map_err(refusal)?.vars;
            vars.extend(extra.clone());
            overlay.set(&node.name, "kube_version", written(node.version, kubespray));
            let mut node = node.clone();
            let own = registration_taints(&vars)
                .filter(|own| !node.taints.iter().any(|taint| taint.same_slot(own)));
            node.taints.extend(own.collect::<Vec<_>>());
            overlay.set_all(&node.name, with_kubelet_flags(&vars, &node.kubelet_flags()));
        }
        // In place of the token for 24 hours that Kubespray would make and leave behind.
        let vars = json!({"kubeadm_token": join_token.token.expose_secret(), "kubeadm_refresh_token": false});
        let targets = targets.into_iter().map(str::to_owned).collect();
        let playbook = if peers.is_some() { INSTALL } else { SCALE };
        let mut play = Play { targets, ..self.play(playbook, &limit, overlay, vars) };
        play.vars.retain(|name, _| !PER_HOST.contains(&name.as_str()));
        if peers.is_some() {
            // Any other version would be installed on the hosts that are running.
            let version = written(self.context.cluster.version, kubespray);
            play.vars.insert("kube_version".into(), version.into());
            play.vars.entry("etcd_retries").or_insert(10.into());
        }
        Ok(play)
    }

    /// The targets must be all reachable or all dead.
    pub fn remove(&self, targets: &[&Target], reset: bool) -> Play {
        let names: Vec<&str> = targets.iter().map(|target| target.name.as_str()).collect();
        let mut overlay = self.with_stand_ins(&names);
        for target in targets.iter().filter(|target| self.member(&target.name).is_none()) {
            overlay.put(NODES, &target.name);
            overlay.set_all(&target.name, target.connection_vars());
        }
        let vars = json!({
            "node": names.join(","),
            "skip_confirmation": true,
            "reset_nodes": reset,
            "allow_ungraceful_removal": !reset,
        });
        let mut play = self.play(REMOVE, &names, overlay, vars);
        // Kubespray's drain gives up data unasked. Ours has run, and the engine deletes the Node last.
        // A host that is leaving needs no packages.
        play.options.push("--skip-tags=pre-remove,post-remove,system-packages".into());
        Play { targets: names.into_iter().map(str::to_owned).collect(), ..play }
    }
}

/// Its inventory was written to be run on that host, which the controller need not be. So it is
/// reached over SSH like any other.
fn is_local(member: &Member) -> bool {
    literal(&member.vars, &[CONNECTION]).as_deref() == Some("local")
}

/// Kubespray labels and taints a node only after it has registered, when pods may be on it already.
/// The operator's own flags are kept as they are, since they may be a template or in a vault.
fn with_kubelet_flags(vars: &Vars, flags: &[String]) -> Vars {
    let own = vars.get("kubelet_custom_flags").cloned().unwrap_or(json!([]));
    let joined =
        "{{ [poolkeeper_site_flags | default([], true)] | flatten + poolkeeper_kubelet_flags }}";
    let vars = [
        ("poolkeeper_site_flags", own),
        ("poolkeeper_kubelet_flags", json!(flags)),
        ("kubelet_custom_flags", json!(joined)),
    ];
    vars.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The inventory's own, which our flag would otherwise replace.
pub(super) fn registration_taints(vars: &Vars) -> impl Iterator<Item = Taint> {
    let list = |value: Option<&Value>| value.and_then(Value::as_array).cloned().unwrap_or_default();
    let flags = list(vars.get("kubelet_custom_flags"));
    let flagged =
        flags.iter().filter_map(|flag| flag.as_str()?.strip_prefix("--register-with-taints="));
    let mut written: Vec<String> =
        flagged.flat_map(|taints| taints.split(',')).map(str::to_owned).collect();
    let config = vars.get("kubelet_config_extra_args");
    for taint in list(config.and_then(|config| config.get("registerWithTaints"))) {
        let part = |name| taint.get(name).and_then(Value::as_str).unwrap_or_default();
        written.push(format!("{}={}:{}", part("key"), part("value"), part("effect")));
    }
    written.into_iter().filter_map(|text| text.parse().ok())
}

#[cfg(test)]
mod tests {
    use poolkeeper_ansible::{Dialect, Inventory};
    use poolkeeper_model::{Mark, NodeSpec};

    use super::*;
    use crate::samples::worker;

    /// The play that adds `new` to a flannel cluster.
    fn scale(unprepared_signer: Option<&str>, kubespray: Version) -> Play {
        let hosts = "cp1 ansible_host=192.0.2.1 ip=10.0.0.1\netcd1 ansible_host=192.0.2.2\n\
                     new ansible_host=192.0.2.3\n[kube_control_plane]\ncp1\n[etcd]\netcd1\n\
                     [kube_node]\nnew\n[all:vars]\nkube_network_plugin=flannel\n";
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("hosts.ini"), hosts).unwrap();
        let inventory =
            Inventory::load(&folder.path().join("hosts.ini"), Dialect::Kubespray).unwrap();
        let (config, context) = (Config::default(), Context::default());
        let around = Surroundings::new(&config, &context, Cluster(&inventory)).unwrap();
        assert_eq!(around.etcd_signer().unwrap().name, "etcd1");
        let request = JoinRequest {
            node: NodeSpec { taints: Vec::new(), ..worker("new", Version::new(1, 30, 4)) },
            mark: Mark { cluster: "cluster".into(), machine: "machine".into() },
            provider_id: "new".into(),
            host: Host::default(),
            resources: Default::default(),
            joins_itself: false,
            peers: Default::default(),
            express: None,
            handle: None,
        };
        let token = JoinToken { endpoint: String::new(), ca_hashes: Vec::new(), token: "t".into() };
        around.join(&[&request], None, unprepared_signer, &token, Some(kubespray)).unwrap()
    }

    #[test]
    fn the_signer_of_etcd_certificates_is_in_the_limit_only_until_it_is_prepared() {
        let release = Version::new(2, 30, 0);
        assert_eq!(scale(Some("etcd1"), release).options, ["--become", "--limit=new,etcd1"]);
        assert_eq!(scale(None, release).options, ["--become", "--limit=new"]);
    }

    #[test]
    fn only_old_releases_are_told_the_addresses_of_hosts_outside_the_limit() {
        let told = |minor| {
            let overlay = json!(scale(None, Version::new(2, minor, 0)).overlay);
            overlay["all"]["hosts"]["new"]["fallback_ips"].clone()
        };
        assert_eq!(told(26), json!({"cp1": "10.0.0.1", "etcd1": "192.0.2.2", "new": "192.0.2.3"}));
        assert_eq!(told(27), Value::Null);
    }

    #[test]
    fn the_inventorys_own_registration_taints_are_found_in_both_places() {
        let vars = json!({
            "kubelet_custom_flags": ["--v=2", "--register-with-taints=a=1:NoSchedule,{{ b }}"],
            "kubelet_config_extra_args": {"registerWithTaints": [{"key": "c", "effect": "NoExecute"}]},
        });
        let keys: Vec<_> =
            registration_taints(vars.as_object().unwrap()).map(|taint| taint.key).collect();
        assert_eq!(keys, ["a", "c"]);
    }
}
