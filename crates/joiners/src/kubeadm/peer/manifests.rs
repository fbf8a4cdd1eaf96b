//! How a control-plane host's static pods differ from those that kubeadm would give a new host.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

const ETCD: &str = "etcd";
const COMPONENTS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", ETCD];

/// Flags whose file is the host's own, is brought by kubeadm, or is written and not read.
const UNCARRIED_FLAGS: [&str; 6] =
    ["audit-log-path", "log-file", "data-dir", "etcd-cafile", "etcd-certfile", "etcd-keyfile"];
/// etcd's flags that say where a member stands in its cluster.
const MEMBERSHIP_FLAGS: [&str; 5] = [
    "name",
    "initial-cluster",
    "initial-cluster-state",
    "initial-cluster-token",
    "force-new-cluster",
];
/// A mount of one of these is no reason to copy all that is in it.
#[rustfmt::skip]
const SHARED_FOLDERS: [&str; 6] = ["/", "/etc", "/etc/kubernetes", "/etc/kubernetes/pki", "/run", "/var/run"];
/// Nor is one of these, or below them.
#[rustfmt::skip]
const SYSTEM_PATHS: [&str; 16] = [
    "/dev", "/proc", "/sys", "/lib", "/usr", "/var/log", "/var/lib/etcd", "/var/lib/kubelet", "/etc/ssl",
    "/etc/pki", "/etc/ca-certificates", "/etc/hosts", "/etc/localtime", "/etc/resolv.conf",
    "/etc/machine-id", "/etc/hostname",
];

#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub name: String,
    pub address: String,
}

#[derive(Debug, Default)]
pub struct Manifests {
    pub host: Identity,
    /// By file name, as the host has them.
    pub actual: BTreeMap<String, Value>,
    /// As kubeadm would write them there from the cluster's configuration.
    pub stock: BTreeMap<String, Value>,
}

pub struct Mount {
    pub inside: String,
    pub on_host: String,
    is_read_only: bool,
    /// The kubelet would not make it, or might make it wrongly.
    must_exist: bool,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

pub fn words(pod: &Value) -> impl Iterator<Item = &str> {
    let containers = items(&pod["spec"]["containers"]);
    containers
        .flat_map(|container| items(&container["command"]).chain(items(&container["args"])))
        .filter_map(Value::as_str)
}

/// The name and the value of `--name=value`.
fn flag(word: &str) -> Option<(&str, &str)> {
    let word = word.strip_prefix("--")?;
    Some(word.split_once('=').unwrap_or((word, "")))
}

pub(super) fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(super) fn mounts(pod: &Value) -> Vec<Mount> {
    let containers = ["containers", "initContainers"].map(|list| items(&pod["spec"][list]));
    let mount = |mount: &Value| {
        let volume =
            items(&pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"])?;
        let below = mount["subPath"].as_str().map(|path| format!("/{path}")).unwrap_or_default();
        Some(Mount {
            inside: mount["mountPath"].as_str()?.trim_end_matches('/').into(),
            on_host: volume["hostPath"]["path"].as_str()?.trim_end_matches('/').to_owned() + &below,
            is_read_only: mount["readOnly"] == true,
            must_exist: volume["hostPath"]["type"] == "Directory",
        })
    };
    let listed =
        containers.into_iter().flatten().flat_map(|container| items(&container["volumeMounts"]));
    listed.filter_map(mount).collect()
}

impl Mount {
    /// Whether it is there for this pod alone.
    pub fn is_dedicated(&self) -> bool {
        let path = self.on_host.as_str();
        !path.is_empty()
            && !SHARED_FOLDERS.contains(&path)
            && !SYSTEM_PATHS.iter().any(|folder| is_within(path, folder))
    }
}

/// Replaces whole words only, so that 10.0.0.1 is not found in 10.0.0.10.
fn replace_word(text: &str, old: &str, new: &str) -> String {
    let is_part =
        |c: Option<char>| c.is_some_and(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    let (mut result, mut end) = (String::new(), 0);
    for (at, _) in text.match_indices(old).filter(|_| !old.is_empty()) {
        if !is_part(text[..at].chars().next_back())
            && !is_part(text[at + old.len()..].chars().next())
        {
            result += &text[end..at];
            result += new;
            end = at + old.len();
        }
    }
    result + &text[end..]
}

fn rewritten(value: &Value, rewrite: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => rewrite(text).into(),
        Value::Array(list) => list.iter().map(|item| rewritten(item, rewrite)).collect(),
        Value::Object(map) => {
            map.iter().map(|(key, item)| (key.clone(), rewritten(item, rewrite))).collect()
        }
        other => other.clone(),
    }
}

impl Manifests {
    /// Each of kubeadm's own, by name, as the host has it and as kubeadm would write it.
    pub fn components(&self) -> impl Iterator<Item = (&'static str, &Value, &Value)> {
        COMPONENTS.into_iter().filter_map(|name| {
            let file = format!("{name}.yaml");
            Some((name, self.actual.get(&file)?, self.stock.get(&file)?))
        })
    }

    /// The static pods that kubeadm knows nothing of, by file name. A copy of one of its own is none.
    pub fn other_pods(&self) -> impl Iterator<Item = (&String, &Value)> {
        let is_own = |pod: &Value| COMPONENTS.iter().any(|name| pod["metadata"]["name"] == *name);
        self.actual.iter().filter(move |(_, pod)| !is_own(pod))
    }

    fn pods(&self) -> impl Iterator<Item = &Value> {
        self.components().map(|(_, actual, _)| actual).chain(self.other_pods().map(|(_, pod)| pod))
    }

    /// What was changed by hand or by a patch, a line for each program.
    pub fn differences(&self) -> Vec<String> {
        let line = |(name, parts): (_, BTreeSet<_>)| {
            format!("{name}'s {}", Vec::from_iter(parts).join(", "))
        };
        self.changed_parts().into_iter().map(line).collect()
    }

    /// By program, the flags and fields that are not kubeadm's. It has no flag's value.
    pub fn changed_parts(&self) -> Vec<(&'static str, BTreeSet<String>)> {
        let describe = |(name, actual, stock): (&'static str, &Value, &Value)| {
            let [own, usual] = [actual, stock].map(|pod| words(pod).collect::<BTreeSet<_>>());
            let changed = own.symmetric_difference(&usual).filter_map(|word| flag(word));
            let changed =
                changed.filter(|(flag, _)| name != ETCD || !MEMBERSHIP_FLAGS.contains(flag));
            let mut parts: BTreeSet<String> =
                changed.map(|(flag, _)| format!("--{flag}")).collect();
            let container = |pod: &'_ Value, key: &str| pod["spec"]["containers"][0][key].clone();
            let keys = ["env", "resources", "volumeMounts"].into_iter();
            parts.extend(
                keys.filter(|key| container(actual, key) != container(stock, key)).map(Into::into),
            );
            (!parts.is_empty()).then_some((name, parts))
        };
        self.components().filter_map(describe).collect()
    }

    /// The files that flags name, as paths on the host.
    pub fn named_files(&self) -> BTreeSet<String> {
        let of_pod = |pod: &Value| {
            let values = words(pod).filter_map(|word| match flag(word) {
                Some((name, _)) if UNCARRIED_FLAGS.contains(&name) => None,
                Some((_, value)) => Some(value),
                None => Some(word),
            });
            let mounts = mounts(pod);
            let on_host = |path: &str| {
                let around = mounts.iter().filter(|mount| is_within(path, &mount.inside));
                let nearest = around.max_by_key(|mount| mount.inside.len())?;
                Some(format!("{}{}", nearest.on_host, &path[nearest.inside.len()..]))
            };
            // Some flags take several, and one of those takes names after a colon.
            let paths = values.flat_map(|value| value.split([',', ':']));
            paths.filter(|path| path.starts_with('/')).filter_map(on_host).collect::<Vec<_>>()
        };
        self.pods().flat_map(of_pod).collect()
    }

    pub fn mounts(&self) -> Vec<Mount> {
        self.pods().flat_map(mounts).collect()
    }

    /// The mounts whose every file is carried: those that hold settings, and not what a pod writes.
    pub fn whole_folders(&self) -> BTreeSet<String> {
        let dedicated = self.mounts().into_iter().filter(Mount::is_dedicated);
        let settings =
            dedicated.filter(|mount| mount.is_read_only || is_within(&mount.on_host, "/etc"));
        settings.map(|mount| mount.on_host).collect()
    }

    pub fn folders_to_make(&self) -> BTreeSet<String> {
        let needed = self.mounts().into_iter().filter(|mount| mount.must_exist);
        needed.map(|mount| mount.on_host).collect()
    }

    /// The network interfaces that its other pods are told to use, as kube-vip is.
    pub fn interfaces(&self) -> impl Iterator<Item = &str> {
        let containers = self.other_pods().flat_map(|(_, pod)| items(&pod["spec"]["containers"]));
        let variables = containers.flat_map(|container| items(&container["env"]));
        let named = variables.filter(|variable| variable["name"] == "vip_interface");
        named.filter_map(|variable| variable["value"].as_str()).filter(|name| !name.is_empty())
    }

    /// kubeadm patches, by file name, that give a new host these very manifests.
    pub fn patches_for(&self, new: &Identity) -> BTreeMap<String, Value> {
        // Another flag with this address names a server that merely runs on that host.
        let is_about_itself = |(name, _): (&str, &str)| {
            let parts = ["advertise", "bind-address", "listen-", "external-hostname"];
            parts.iter().any(|part| name.contains(part))
        };
        let readdress = |text: &str| match flag(text).is_none_or(is_about_itself) {
            true => replace_word(text, &self.host.address, &new.address),
            false => text.to_owned(),
        };
        let patch = |(name, actual, stock): (&str, &Value, &Value)| {
            let usual: BTreeSet<&str> = words(stock).collect();
            let (spec, mut steps) = (rewritten(&actual["spec"], &readdress), Vec::new());
            let mut add = |path: String, value: &Value| {
                steps.push(json!({"op": "add", "path": path, "value": value}))
            };
            if name == ETCD {
                // Its command has the membership, which only the join knows. A flag's last value counts.
                for word in words(actual).filter(|word| !usual.contains(word)) {
                    if flag(word).is_some_and(|(name, _)| !MEMBERSHIP_FLAGS.contains(&name)) {
                        add("/spec/containers/0/command/-".into(), &readdress(word).into());
                    }
                }
                for (key, value) in spec["containers"][0].as_object().into_iter().flatten() {
                    if !["command", "args"].contains(&key.as_str()) {
                        add(format!("/spec/containers/0/{key}"), value);
                    }
                }
                add("/spec/volumes".into(), &spec["volumes"]);
            } else {
                add("/spec".into(), &spec);
            }
            (format!("{name}+json.json"), steps.into())
        };
        let edited = self.components().filter(|(_, actual, stock)| actual["spec"] != stock["spec"]);
        edited.map(patch).collect()
    }

    /// One of its other pods, as the new host is to run it.
    pub fn pod_for(&self, pod: &Value, new: &Identity) -> Value {
        let renamed = |text: &str| match text == self.host.name {
            true => new.name.clone(),
            // Only the first host has that file, which kube-vip needs only while the cluster is made.
            false => replace_word(text, &self.host.address, &new.address)
                .replace("/etc/kubernetes/super-admin.conf", "/etc/kubernetes/admin.conf"),
        };
        rewritten(pod, &renamed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str, flags: &[&str], mounted: &[(&str, &str, bool)]) -> Value {
        let mounts = mounted.iter().map(|(inside, _, read_only)| json!({"name": inside, "mountPath": inside, "readOnly": read_only}));
        let volumes = mounted
            .iter()
            .map(|(inside, path, _)| json!({"name": inside, "hostPath": {"path": path}}));
        let container = json!({"command": flags, "volumeMounts": mounts.collect::<Value>()});
        json!({"metadata": {"name": name}, "spec": {"containers": [container], "volumes": volumes.collect::<Value>()}})
    }

    fn edited_by_hand() -> Manifests {
        let pki = ("/etc/kubernetes/pki", "/etc/kubernetes/pki", true);
        let own = "--advertise-address=10.0.0.1";
        let api_server = pod(
            "kube-apiserver",
            &[
                own,
                "--encryption-provider-config=/enc/keys.yaml",
                "--audit-log-path=/var/log/audit/log",
                "--oidc-issuer-url=https://10.0.0.1:5556",
                "--oidc-ca-file=/etc/kubernetes/pki/oidc.crt",
            ],
            &[pki, ("/enc", "/srv/encryption", true), ("/var/log/audit", "/var/log/audit", false)],
        );
        let etcd = pod("etcd", &["--initial-cluster=a=x,b=y", "--quota-backend-bytes=9"], &[]);
        let kubeconfig = ("/etc/kubernetes/admin.conf", "/etc/kubernetes/super-admin.conf", false);
        let vip = pod("kube-vip", &["--router-id=10.0.0.1", "--address=10.0.0.10"], &[kubeconfig]);
        let files = |pods: Vec<(&str, Value)>| {
            pods.into_iter().map(|(file, pod)| (file.into(), pod)).collect()
        };
        Manifests {
            host: Identity { name: "cp1".into(), address: "10.0.0.1".into() },
            actual: files(vec![
                ("kube-apiserver.yaml.bak", api_server.clone()),
                ("kube-apiserver.yaml", api_server),
                ("etcd.yaml", etcd),
                ("kube-vip.yaml", vip),
            ]),
            stock: files(vec![
                ("kube-apiserver.yaml", pod("kube-apiserver", &[own, "--profiling"], &[pki])),
                ("etcd.yaml", pod("etcd", &["--initial-cluster=a=x"], &[])),
            ]),
        }
    }

    fn newcomer() -> Identity {
        Identity { name: "cp2".into(), address: "10.0.0.2".into() }
    }

    #[test]
    fn hand_edits_are_named_without_their_values_and_lead_to_their_files() {
        let manifests = edited_by_hand();
        assert_eq!(
            manifests.differences(),
            [
                "kube-apiserver's --audit-log-path, --encryption-provider-config, --oidc-ca-file, \
                 --oidc-issuer-url, --profiling, volumeMounts",
                "etcd's --quota-backend-bytes",
            ]
        );
        let named = Vec::from_iter(manifests.named_files());
        assert_eq!(named, ["/etc/kubernetes/pki/oidc.crt", "/srv/encryption/keys.yaml"]);
        assert!(manifests.whole_folders().contains("/srv/encryption"));
        assert!(!manifests.whole_folders().contains("/var/log/audit"));
    }

    #[test]
    fn a_new_host_gets_its_own_address_and_its_own_place_in_etcd() {
        let patches = edited_by_hand().patches_for(&newcomer());
        let api_server = patches["kube-apiserver+json.json"].to_string();
        assert!(api_server.contains("--advertise-address=10.0.0.2"), "{api_server}");
        assert!(
            api_server.contains("https://10.0.0.1:5556") && !api_server.contains("--profiling")
        );
        let etcd = patches["etcd+json.json"].to_string();
        assert!(etcd.contains("--quota-backend-bytes=9") && !etcd.contains("initial-cluster"));
    }

    #[test]
    fn kube_vip_keeps_its_virtual_address_and_takes_a_kubeconfig_that_the_new_host_has() {
        let manifests = edited_by_hand();
        let [(_, vip)] = Vec::from_iter(manifests.other_pods())[..] else {
            panic!("a backup is no pod")
        };
        let own = manifests.pod_for(vip, &newcomer());
        assert_eq!(Vec::from_iter(words(&own)), ["--router-id=10.0.0.2", "--address=10.0.0.10"]);
        assert_eq!(mounts(&own)[0].on_host, "/etc/kubernetes/admin.conf");
    }
}
