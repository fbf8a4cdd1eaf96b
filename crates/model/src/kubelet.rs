//! What a pool asks of its kubelets, over whatever its joiner has given them.
//!
//! The settings reach a kubelet as flags. Those outrank its configuration file, which kubeadm and
//! Kubespray both write anew, and work alike in every supported release.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Interval, Invalid, Node, Problem, Resources, Version, invalid, is_default, names, quantity,
};

type Entries = BTreeMap<String, String>;

const RESOURCES: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];
const SIGNALS: [&str; 6] = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
];
/// Each with the minor release from which it needs no feature gate.
const CPU_OPTIONS: [(&str, u32); 4] = [
    ("full-pcpus-only", 23),
    ("distribute-cpus-across-numa", 33),
    ("strict-cpu-reservation", 33),
    ("prefer-align-cpus-by-uncorecache", 34),
];
const TOPOLOGY_OPTIONS: [(&str, u32); 2] =
    [("prefer-closest-numa-nodes", 28), ("max-allowable-numa-nodes", 31)];
const USUAL_IMAGE_GC: (u32, u32) = (80, 85);

/// Named as in a KubeletConfiguration. What is left out stays as the joiner has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KubeletSettings {
    #[serde(skip_serializing_if = "is_default")]
    pub max_pods: Option<u32>,
    /// For the system's daemons, by cpu, memory, ephemeral-storage and pid.
    #[serde(skip_serializing_if = "is_default")]
    pub system_reserved: Entries,
    /// The same, for the kubelet and the runtime.
    #[serde(skip_serializing_if = "is_default")]
    pub kube_reserved: Entries,
    /// Such as 0-1, in place of the cpu of those two.
    #[serde(rename = "reservedSystemCPUs", skip_serializing_if = "is_default")]
    pub reserved_system_cpus: Option<String>,
    /// By signal, such as memory.available: 500Mi.
    #[serde(skip_serializing_if = "is_default")]
    pub eviction_hard: Entries,
    #[serde(skip_serializing_if = "is_default")]
    pub eviction_soft: Entries,
    /// One for each soft threshold, such as memory.available: 90s.
    #[serde(skip_serializing_if = "is_default")]
    pub eviction_soft_grace_period: BTreeMap<String, Interval>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_manager_policy: Option<CpuPolicy>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_manager_policy_options: Entries,
    #[serde(skip_serializing_if = "is_default")]
    pub topology_manager_policy: Option<TopologyPolicy>,
    #[serde(skip_serializing_if = "is_default")]
    pub topology_manager_scope: Option<TopologyScope>,
    #[serde(skip_serializing_if = "is_default")]
    pub topology_manager_policy_options: Entries,
    #[serde(rename = "imageGCHighThresholdPercent", skip_serializing_if = "is_default")]
    pub image_gc_high: Option<u32>,
    #[serde(rename = "imageGCLowThresholdPercent", skip_serializing_if = "is_default")]
    pub image_gc_low: Option<u32>,
    #[serde(rename = "imageMinimumGCAge", skip_serializing_if = "is_default")]
    pub image_minimum_gc_age: Option<Interval>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CpuPolicy {
    None,
    Static,
}
displayed_as_stored!(CpuPolicy);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TopologyPolicy {
    None,
    BestEffort,
    Restricted,
    SingleNumaNode,
}
displayed_as_stored!(TopologyPolicy);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TopologyScope {
    Container,
    Pod,
}
displayed_as_stored!(TopologyScope);

impl KubeletSettings {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }

    /// Each as KEY=VALUE, with a dot before the key of a map.
    pub fn entries(&self) -> Vec<String> {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let Value::Object(fields) = json!(self) else { return Vec::new() };
        let of_field = |(field, value): (&String, &Value)| match value.as_object() {
            Some(map) => {
                map.iter().map(|(key, own)| format!("{field}.{key}={}", plain(own))).collect()
            }
            None => vec![format!("{field}={}", plain(value))],
        };
        fields.iter().flat_map(of_field).collect()
    }

    /// Sets what such a key names, or with `None` leaves it out again.
    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), Invalid> {
        let (field, inner) = key.split_once('.').map_or((key, None), |(a, b)| (a, Some(b)));
        let schema = schemars::schema_for!(Self).to_value();
        let known = || schema["properties"].as_object().into_iter().flat_map(|all| all.keys());
        let kind = &schema["properties"][field]["type"];
        let value = match (value, inner) {
            _ if !known().any(|own| own == field) => {
                let advice = names::suggest(field, known().map(String::as_str));
                return Err(invalid!("there is no kubelet setting {field:?}; {advice}"));
            }
            (Some(_), None) if *kind == "object" => {
                return Err(invalid!("{field} is a map; write {field}.KEY=VALUE"));
            }
            (_, Some(_)) if *kind != "object" => {
                return Err(invalid!("{field} is no map; write {field}=VALUE"));
            }
            (Some(text), _) if kind[0] == "integer" => {
                let number = text.parse::<u32>();
                Some(json!(
                    number.map_err(|_| invalid!("{key} is a number, and {text:?} is none"))?
                ))
            }
            (value, _) => value.map(Value::from),
        };
        let mut all = json!(self);
        let (parent, name) = inner.map_or((None, field), |inner| (Some(field), inner));
        let parent = match parent {
            Some(field) => &mut all[field],
            None => &mut all,
        };
        match value {
            Some(value) => parent[name] = value,
            None => {
                let removed = parent.as_object_mut().and_then(|map| map.remove(name));
                removed.ok_or_else(|| invalid!("the kubelet setting {key} is not set"))?;
            }
        }
        *self = serde_json::from_value(all).map_err(|cause| invalid!("{key}: {cause}"))?;
        Ok(())
    }

    /// The reverse of `entries`, for text that a host gives back. `None` unless all is valid.
    pub fn from_entries(text: &str) -> Option<Self> {
        let mut settings = Self::default();
        for entry in text.split_whitespace() {
            let (key, value) = entry.split_once('=')?;
            settings.set(key, Some(value)).ok()?;
        }
        settings.problems(None).is_empty().then_some(settings)
    }

    /// In valid settings, no character needs quoting in systemd's environment or splits a flag.
    pub fn flags(&self) -> Vec<String> {
        fn shown(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        let pairs = |map: &Entries, between: &str| {
            map.iter().map(|(key, value)| format!("{key}{between}{value}")).join(",")
        };
        let seconds = |time: &Interval| format!("{}s", time.0.as_secs());
        let periods = self.eviction_soft_grace_period.iter();
        let periods = periods.map(|(signal, time)| (signal.clone(), seconds(time))).collect();
        let flags = [
            ("max-pods", shown(self.max_pods)),
            ("system-reserved", pairs(&self.system_reserved, "=")),
            ("kube-reserved", pairs(&self.kube_reserved, "=")),
            ("reserved-cpus", shown(self.reserved_system_cpus.as_ref())),
            ("eviction-hard", pairs(&self.eviction_hard, "<")),
            ("eviction-soft", pairs(&self.eviction_soft, "<")),
            ("eviction-soft-grace-period", pairs(&periods, "=")),
            ("cpu-manager-policy", shown(self.cpu_manager_policy)),
            ("cpu-manager-policy-options", pairs(&self.cpu_manager_policy_options, "=")),
            ("topology-manager-policy", shown(self.topology_manager_policy)),
            ("topology-manager-scope", shown(self.topology_manager_scope)),
            ("topology-manager-policy-options", pairs(&self.topology_manager_policy_options, "=")),
            ("image-gc-high-threshold", shown(self.image_gc_high)),
            ("image-gc-low-threshold", shown(self.image_gc_low)),
            ("minimum-image-ttl-duration", shown(self.image_minimum_gc_age.as_ref().map(seconds))),
        ];
        let given = flags.into_iter().filter(|(_, value)| !value.is_empty());
        given.map(|(name, value)| format!("--{name}={value}")).collect()
    }

    /// How much of this capacity they keep from pods. CPU is in thousandths.
    pub fn reserved(&self, resource: &str, capacity: u64) -> u64 {
        let amount = |text: &String| match text.strip_suffix('%') {
            Some(percent) => {
                percent.parse().ok().map(|own: f64| (capacity as f64 * own / 100.0) as u64)
            }
            None if resource == "cpu" => quantity::millis(text)?.try_into().ok(),
            None => quantity::units(text),
        };
        let threshold = match resource {
            "cpu" if let Some(list) = &self.reserved_system_cpus => {
                return count_cpus(list).unwrap_or(0).saturating_mul(1000);
            }
            "memory" => self.eviction_hard.get("memory.available"),
            "ephemeral-storage" => self.eviction_hard.get("nodefs.available"),
            _ => None,
        };
        let parts =
            [self.system_reserved.get(resource), self.kube_reserved.get(resource), threshold];
        parts.into_iter().flatten().filter_map(amount).fold(0, u64::saturating_add)
    }

    /// What a node would have for pods if these were all that its kubelet held back.
    pub fn leave_of(&self, whole: Resources) -> Resources {
        let left = |name, whole: u64| whole.saturating_sub(self.reserved(name, whole));
        Resources {
            cpu_millis: left("cpu", whole.cpu_millis),
            memory_bytes: left("memory", whole.memory_bytes),
            ..whole
        }
    }

    /// How a Node shows that its kubelet runs without them. Not every setting shows there.
    pub fn contradicted_by(&self, node: &Node) -> Option<String> {
        /// A kubelet rounds a percentage in its own way.
        const ROUNDING: u64 = 1 << 20;
        let (pods, free, most) = (node.most_pods(), node.allocatable, self.leave_of(node.capacity));
        if let Some(wanted) = self.max_pods.filter(|wanted| i64::from(*wanted) != pods) {
            return Some(format!("it takes {pods} pods, and its pool's maxPods is {wanted}"));
        }
        let offers_more = free.cpu_millis > most.cpu_millis
            || free.memory_bytes > most.memory_bytes.saturating_add(ROUNDING);
        offers_more.then(|| format!("it offers {free}, and its pool's reservations leave {most}"))
    }

    /// For kubelets of this version, where that is known. The paths begin below `kubelet`.
    pub fn problems(&self, version: Option<Version>) -> Vec<Problem> {
        let mut found = Vec::new();
        for (field, map) in
            [("systemReserved", &self.system_reserved), ("kubeReserved", &self.kube_reserved)]
        {
            for (resource, amount) in map {
                let checked = one_of("resource", resource, &RESOURCES).and(check_quantity(amount));
                found.extend(Problem::of(&[field, resource], checked));
            }
        }
        for (field, map) in
            [("evictionHard", &self.eviction_hard), ("evictionSoft", &self.eviction_soft)]
        {
            for (signal, least) in map {
                let checked = one_of("signal", signal, &SIGNALS).and(check_threshold(least));
                found.extend(Problem::of(&[field, signal], checked));
            }
        }
        for (field, map, known) in [
            ("cpuManagerPolicyOptions", &self.cpu_manager_policy_options, &CPU_OPTIONS[..]),
            (
                "topologyManagerPolicyOptions",
                &self.topology_manager_policy_options,
                &TOPOLOGY_OPTIONS,
            ),
        ] {
            for (option, value) in map {
                found.extend(Problem::of(
                    &[field, option],
                    check_option(option, value, known, version),
                ));
            }
        }
        let broken = self.rules().into_iter().filter(|(is_broken, ..)| *is_broken);
        found.extend(broken.map(|(_, field, message)| Problem::at(&[field], message)));
        found
    }

    /// Whether each is broken, with its field and what to do.
    fn rules(&self) -> [(bool, &'static str, &'static str); 7] {
        let is_static = self.cpu_manager_policy == Some(CpuPolicy::Static);
        let low = self.image_gc_low.unwrap_or(USUAL_IMAGE_GC.0);
        let high = self.image_gc_high.unwrap_or(USUAL_IMAGE_GC.1);
        [
            (
                self.max_pods.is_some_and(|most| !(8..=2048).contains(&most)),
                "maxPods",
                "maxPods is from 8, which DaemonSets alone may take, to 2048",
            ),
            (
                self.reserved_system_cpus.as_ref().is_some_and(|list| count_cpus(list).is_none()),
                "reservedSystemCPUs",
                "reservedSystemCPUs is a list of CPUs, such as 0-1,8",
            ),
            (
                !self.eviction_soft.keys().eq(self.eviction_soft_grace_period.keys()),
                "evictionSoft",
                "evictionSoft and evictionSoftGracePeriod must name the same signals",
            ),
            (
                is_static && self.reserved("cpu", 0) == 0,
                "cpuManagerPolicy",
                "the static CPU policy needs a CPU set aside; add kubeReserved.cpu or reservedSystemCPUs",
            ),
            (
                !is_static && !self.cpu_manager_policy_options.is_empty(),
                "cpuManagerPolicyOptions",
                "cpuManagerPolicyOptions need the cpuManagerPolicy static",
            ),
            (
                high > 100,
                "imageGCHighThresholdPercent",
                "imageGCHighThresholdPercent is at most 100",
            ),
            (
                low >= high,
                if self.image_gc_low.is_some() {
                    "imageGCLowThresholdPercent"
                } else {
                    "imageGCHighThresholdPercent"
                },
                "imageGCLowThresholdPercent (80 unless set) must be below imageGCHighThresholdPercent (85)",
            ),
        ]
    }
}

fn one_of(what: &str, word: &str, known: &[&str]) -> Result<(), Invalid> {
    let advice = || names::suggest(word, known.iter().copied());
    known
        .contains(&word)
        .then_some(())
        .ok_or_else(|| invalid!("there is no {what} {word:?}; {}", advice()))
}

fn check_quantity(text: &str) -> Result<(), Invalid> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    let amount = quantity::millis(text).filter(|_| is_plain);
    amount
        .map(drop)
        .ok_or_else(|| invalid!("{text:?} is not a quantity; write it like 500m or 1Gi"))
}

fn check_threshold(text: &str) -> Result<(), Invalid> {
    match text.strip_suffix('%').map(str::parse::<f64>) {
        None => check_quantity(text),
        Some(Ok(percent)) if (0.0..=100.0).contains(&percent) => Ok(()),
        Some(_) => Err(invalid!("{text:?} is not a percentage; write it like 10%")),
    }
}

fn check_option(
    option: &str,
    value: &str,
    known: &[(&str, u32)],
    version: Option<Version>,
) -> Result<(), Invalid> {
    one_of("option", option, &known.iter().map(|(name, _)| *name).collect_vec())?;
    let since = known.iter().find(|(name, _)| *name == option).map_or(0, |(_, minor)| *minor);
    match version.filter(|version| version.minor < since) {
        Some(version) => Err(invalid!(
            "{option} needs kubelets of 1.{since} or later, and the pool has {version}"
        )),
        None if option.starts_with("max-") => {
            value.parse::<u8>().map(drop).map_err(|_| invalid!("{option} is a number"))
        }
        None => value.parse::<bool>().map(drop).map_err(|_| invalid!("{option} is true or false")),
    }
}

fn count_cpus(list: &str) -> Option<u64> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(u64::from(last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    list.split(',').map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(entries: &str) -> Result<KubeletSettings, Invalid> {
        let mut settings = KubeletSettings::default();
        for (key, value) in entries.split(' ').filter_map(|entry| entry.split_once('=')) {
            settings.set(key, Some(value))?;
        }
        Ok(settings)
    }

    #[test]
    fn settings_become_flags_and_one_threshold_leaves_the_others_in_force() {
        let entries = "maxPods=200 kubeReserved.cpu=1 kubeReserved.memory=1Gi evictionHard.memory.available=5% \
                       cpuManagerPolicy=static imageMinimumGCAge=1h";
        let mut settings = of(entries).unwrap();
        assert_eq!(settings.problems(None), []);
        assert_eq!(of(&settings.entries().join(" ")).unwrap(), settings);
        let hard = "--eviction-hard=memory.available<5%";
        let rest = ["--cpu-manager-policy=static", "--minimum-image-ttl-duration=3600s"];
        assert_eq!(
            settings.flags(),
            ["--max-pods=200", "--kube-reserved=cpu=1,memory=1Gi", hard, rest[0], rest[1]]
        );
        assert_eq!(settings.reserved("memory", 20 << 30), 2 << 30);
        settings.set("kubeReserved.memory", None).unwrap();
        settings.set("evictionHard", None).unwrap();
        assert_eq!((settings.reserved("memory", 20 << 30), settings.reserved("cpu", 0)), (0, 1000));
    }

    #[test]
    fn what_a_kubelet_would_refuse_is_refused_first() {
        for (entries, expected) in [
            ("maxpod=9", "did you mean \"maxPods\""),
            ("maxPods=many", "is a number"),
            ("maxPods=0", "from 8"),
            ("maxPods.cpu=1", "is no map"),
            ("kubeReserved=1", "is a map"),
            ("kubeReserved.memroy=1Gi", "did you mean \"memory\""),
            ("kubeReserved.cpu=1,pid=2", "not a quantity"),
            ("evictionHard.memory.available=101%", "not a percentage"),
            ("evictionSoft.memory.available=1Gi", "the same signals"),
            ("cpuManagerPolicy=static", "needs a CPU set aside"),
            ("cpuManagerPolicy=fixed", "expected `none` or `static`"),
            ("reservedSystemCPUs=3-1", "a list of CPUs"),
            (
                "topologyManagerPolicyOptions.max-allowable-numa-nodes=9",
                "1.31 or later, and the pool has 1.30.2",
            ),
            ("imageGCHighThresholdPercent=70", "must be below"),
        ] {
            let problems = of(entries).map(|own| own.problems("1.30.2".parse().ok()));
            let said = problems.map_or_else(String::from, |all| all[0].message.clone());
            assert!(said.contains(expected), "{entries}: {said}");
        }
    }
}
