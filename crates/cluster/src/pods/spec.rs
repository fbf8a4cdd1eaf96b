//! The part of a pod's spec that the scheduler and a drain read.

use std::collections::BTreeMap;

use poolkeeper_model::workloads::{
    HostPort, Needs, NodeTerm, Operator, Placement, PodTerm, Quantities, Requirement, Selector,
    Spread, Toleration,
};
use poolkeeper_model::{Labels, keys, quantity};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Metadata;
use super::volumes::{Mount, Volume};

pub(crate) type Amounts = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Terms {
    pub node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Spec {
    pub node_name: String,
    pub tolerations: Vec<Toleration>,
    pub(super) volumes: Vec<Volume>,
    pub(super) priority_class_name: String,
    pub(super) restart_policy: String,
    pub containers: Vec<Container>,
    pub image_pull_secrets: Vec<Value>,
    init_containers: Vec<Container>,
    overhead: Amounts,
    resources: Resources,
    node_selector: Labels,
    affinity: Affinity,
    topology_spread_constraints: Vec<Constraint>,
    pub host_network: bool,
    #[serde(rename = "priority")]
    rank: i32,
    preemption_policy: String,
    scheduler_name: String,
    scheduling_gates: Vec<IgnoredAny>,
    resource_claims: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Container {
    pub(super) name: String,
    pub image: String,
    /// Only its first word: the rest can be a long script, in each of thousands of pods.
    #[serde(deserialize_with = "first_word")]
    pub command: Vec<String>,
    pub(super) readiness_probe: Readiness,
    resources: Resources,
    ports: Vec<Port>,
    restart_policy: String,
    volume_mounts: Vec<Mount>,
}

fn first_word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::from_iter(Vec::<String>::deserialize(deserializer)?.first().cloned()))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Readiness {
    pub initial_delay_seconds: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Amounts,
    limits: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Port {
    container_port: u16,
    host_port: u16,
    #[serde(rename = "hostIP")]
    host_ip: String,
    protocol: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Affinity {
    #[serde(rename = "nodeAffinity")]
    nodes: Required<Option<Terms>>,
    #[serde(rename = "podAffinity")]
    near: Required<Vec<Term>>,
    #[serde(rename = "podAntiAffinity")]
    apart: Required<Vec<Term>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Required<T: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", default)]
    required: T,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Term {
    label_selector: Option<Selector>,
    match_label_keys: Vec<String>,
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
    topology_key: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Constraint {
    #[serde(flatten)]
    term: Term,
    max_skew: u32,
    min_domains: u32,
    when_unsatisfiable: String,
    node_affinity_policy: String,
    node_taints_policy: String,
}

pub(crate) fn quantities(amounts: &Amounts) -> Quantities {
    let read = |(name, text): (&String, &String)| {
        let millis = quantity::millis(text)?;
        let amount = if name == "cpu" { millis } else { millis.div_ceil(1000) };
        Some((name.clone(), amount.try_into().unwrap_or(i64::MAX)))
    };
    amounts.iter().filter_map(read).collect()
}

fn merge(into: &mut Quantities, other: Quantities, by: fn(i64, i64) -> i64) {
    for (name, amount) in other {
        let own = into.entry(name).or_default();
        *own = by(*own, amount);
    }
}

impl Container {
    /// A limit stands in for a missing request. A pod has that filled in, and a template does not.
    fn requests(&self) -> Quantities {
        let mut requests = quantities(&self.resources.limits);
        requests.extend(quantities(&self.resources.requests));
        requests
    }

    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Term {
    fn of(&self, pod: &Metadata) -> PodTerm {
        let mut selector = self.label_selector.clone();
        if let Some(selector) = &mut selector {
            let own =
                |key: &String| Some(Requirement::new(key, Operator::In, &[pod.labels.get(key)?]));
            selector.match_expressions.extend(self.match_label_keys.iter().filter_map(own));
        }
        let mut namespaces = self.namespaces.clone();
        if namespaces.is_empty() && self.namespace_selector.is_none() {
            namespaces.push(pod.namespace.clone());
        }
        PodTerm {
            selector,
            namespaces,
            namespace_selector: self.namespace_selector.clone(),
            topology_key: self.topology_key.clone(),
        }
    }
}

impl Constraint {
    /// Unlike anywhere else, an empty selector here counts no pod.
    fn counted(&self, pod: &Metadata) -> PodTerm {
        let mut term = self.term.of(pod);
        term.selector.take_if(|selector| *selector == Selector::default());
        term
    }
}

impl Spec {
    /// `volumes` says which nodes can reach each of its volumes.
    pub fn needs(&self, pod: &Metadata, volumes: Vec<Vec<NodeTerm>>) -> Needs {
        let Affinity { nodes, near, apart } = &self.affinity;
        let constraints = self.topology_spread_constraints.iter();
        let binding = constraints.filter(|rule| rule.when_unsatisfiable == "DoNotSchedule");
        let spread = binding.map(|rule| Spread {
            term: rule.counted(pod),
            max_skew: rule.max_skew,
            min_domains: rule.min_domains,
            honours_affinity: rule.node_affinity_policy != "Ignore",
            honours_taints: rule.node_taints_policy == "Honor",
        });
        Needs {
            requests: self.requests(),
            placement: Placement {
                node_selector: self.node_selector.clone(),
                node_affinity: nodes.required.clone().map(|terms| terms.node_selector_terms),
                volumes,
                tolerations: self.tolerations.clone(),
            },
            ports: self.host_ports(),
            affinity: near.required.iter().map(|term| term.of(pod)).collect(),
            anti_affinity: apart.required.iter().map(|term| term.of(pod)).collect(),
            spread: spread.collect(),
            priority: self.rank,
            never_preempts: self.preemption_policy == "Never",
        }
    }

    /// The most that it holds at any time: an init container runs beside the sidecars before it.
    fn requests(&self) -> Quantities {
        let (mut running, mut peak) = (Quantities::new(), Quantities::new());
        for container in &self.init_containers {
            let mut now = running.clone();
            merge(&mut now, container.requests(), i64::saturating_add);
            if container.is_sidecar() {
                running.clone_from(&now);
            }
            merge(&mut peak, now, i64::max);
        }
        for container in &self.containers {
            merge(&mut running, container.requests(), i64::saturating_add);
        }
        merge(&mut peak, running, i64::max);
        peak.extend(quantities(&self.resources.requests));
        merge(&mut peak, quantities(&self.overhead), i64::saturating_add);
        peak.retain(|_, amount| *amount > 0);
        peak
    }

    fn host_ports(&self) -> Vec<HostPort> {
        let sidecars = self.init_containers.iter().filter(|container| container.is_sidecar());
        let ports = sidecars.chain(&self.containers).flat_map(|container| &container.ports);
        let on_host = ports.map(|port| HostPort {
            address: Some(port.host_ip.clone()).filter(|ip| !ip.is_empty() && ip != "0.0.0.0"),
            protocol: port.protocol.clone(),
            port: if self.host_network { port.container_port } else { port.host_port },
        });
        on_host.filter(|port| port.port != 0).collect()
    }

    /// The names of the claims that every pod of a template would use.
    pub fn shared_claims(&self) -> Vec<&str> {
        self.volumes.iter().filter_map(Volume::claim_name).collect()
    }

    pub(super) fn mounts(&self) -> impl Iterator<Item = &Mount> {
        let containers = self.containers.iter().chain(&self.init_containers);
        containers.flat_map(|container| &container.volume_mounts)
    }

    /// The one node that its selector or affinity allows, by name or by host name.
    pub fn named_node(&self) -> Option<&str> {
        let selected = self.node_selector.get(keys::HOSTNAME).map(String::as_str);
        selected.or_else(|| self.only_value(keys::HOSTNAME)).or_else(|| self.daemon_node())
    }

    /// The node that its affinity names as a DaemonSet's does.
    pub(super) fn daemon_node(&self) -> Option<&str> {
        self.only_value("metadata.name")
    }

    fn only_value(&self, key: &str) -> Option<&str> {
        let [term] = self.affinity.nodes.required.as_ref()?.node_selector_terms.as_slice() else {
            return None;
        };
        let mut rules = term.match_expressions.iter().chain(&term.match_fields);
        let is_exact =
            |rule: &&Requirement| rule.operator == Operator::In && rule.values.len() == 1;
        Some(&rules.find(|rule| rule.key == key && is_exact(rule))?.values[0])
    }

    pub fn doubt(&self) -> Option<String> {
        if !matches!(self.scheduler_name.as_str(), "" | "default-scheduler") {
            Some(format!("the scheduler {} places it, by rules of its own", self.scheduler_name))
        } else if !self.resource_claims.is_empty() {
            Some("it claims devices through dynamic resource allocation".into())
        } else {
            (!self.scheduling_gates.is_empty()).then(|| "it has scheduling gates".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn cpu(spec: Value) -> i64 {
        from_value::<Spec>(spec).unwrap().requests()["cpu"]
    }

    #[test]
    fn an_init_container_counts_beside_only_the_sidecars_before_it() {
        let plain = |cpu| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"resources": {"limits": {"cpu": "200m"}}, "restartPolicy": "Always"});
        let with =
            |init: [&Value; 2]| json!({"initContainers": init, "containers": [plain("300m")]});
        assert_eq!(cpu(with([&sidecar, &plain("1")])), 1200);
        assert_eq!(cpu(with([&plain("1"), &sidecar])), 1000);
        assert_eq!(cpu(with([&plain("100m"), &sidecar])), 500);

        let mut whole = with([&sidecar, &plain("1")]);
        whole["resources"] = json!({"requests": {"cpu": "2"}});
        whole["overhead"] = json!({"cpu": "250m"});
        assert_eq!(cpu(whole), 2250);
    }

    #[test]
    fn on_the_hosts_network_every_port_is_a_host_port() {
        let ports = |host_network: bool| {
            let containers = json!([{"ports": [{"containerPort": 80}]}]);
            let spec = json!({"hostNetwork": host_network, "containers": containers});
            from_value::<Spec>(spec).unwrap().host_ports().len()
        };
        assert_eq!((ports(true), ports(false)), (1, 0));
    }
}
