//! Which programs a host needs, which of them it lacks, and whether the site can supply those.

use poolkeeper_model::Version;

use super::config::{Binaries, Config, Install};
use super::facts::Facts;

/// From here on kubeadm reads and stores its v1beta4 configuration, and does without crictl.
pub(super) const V1BETA4: Version = Version::new(1, 31, 0);
/// From here on kubeadm no longer insists on conntrack, ip and iptables.
const FEWER_TOOLS: Version = Version::new(1, 32, 0);
const OLDEST: Version = Version::new(1, 28, 0);

/// What a host is to run, and what must be installed for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Software {
    pub kubelet: Version,
    pub kubeadm: Version,
    pub lacks: Lacks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Lacks {
    pub kubelet: bool,
    pub kubeadm: bool,
    pub containerd: bool,
    pub runc: bool,
    pub cni: bool,
    pub crictl: bool,
    pub network_tools: bool,
}

impl Software {
    pub fn choose(facts: &Facts, config: &Config, kubelet: Version, cluster: Version) -> Self {
        // kubeadm's rule: join with the cluster's release of it, even for an older kubelet.
        let by_rule = if minor(kubelet) == minor(cluster) { kubelet } else { cluster };
        let will_do = |&found: &Version| match config.install {
            Some(_) => minor(found) == minor(cluster),
            None => can_join(found, kubelet, cluster),
        };
        let kubeadm = facts.kubeadm.filter(will_do).unwrap_or(by_rule);
        let lacks = Lacks {
            kubelet: facts.kubelet != Some(kubelet),
            kubeadm: facts.kubeadm != Some(kubeadm),
            containerd: config.owns_runtime() && !facts.has("containerd"),
            runc: config.owns_runtime() && !facts.has("runc"),
            cni: !facts.has("cni"),
            crictl: kubeadm < V1BETA4
                && !facts.has("crictl")
                && !config.ignores("FileExisting-crictl"),
            network_tools: kubeadm < FEWER_TOOLS && !absent(facts, &NETWORK_TOOLS).is_empty(),
        };
        Self { kubelet, kubeadm, lacks }
    }

    /// For a host that cannot be looked at, and so may lack anything.
    pub fn for_any_image(config: &Config, kubelet: Version, cluster: Version) -> Self {
        Self::choose(&Facts::default(), config, kubelet, cluster)
    }

    /// What stands between the host and this software: a line for each, with its remedy.
    pub fn problems(&self, facts: &Facts, config: &Config, cluster: Version) -> Vec<String> {
        let mut problems = Vec::from_iter(self.kubelet.check_skew(cluster).err().map(String::from));
        if cluster < OLDEST {
            problems.push(format!("the cluster is at {cluster}; upgrade it to 1.28 or later"));
        }
        if !config.owns_runtime() && !facts.has("socket") {
            problems.push(format!(
                "no runtime listens on {}; start it, or remove criSocket to have containerd set up",
                config.socket()
            ));
        }
        let mut tools = vec!["flock", "timeout"];
        let install = config.install.as_ref();
        if install.is_some_and(|install| install.packages.is_some()) {
            if !["apt-get", "dnf", "yum"].iter().any(|manager| facts.has(manager)) {
                problems.push("it has none of apt, dnf and yum; use install.binaries".into());
            }
        } else {
            tools.extend(NETWORK_TOOLS.iter().filter(|_| self.lacks.network_tools));
            let binaries = install.and_then(Install::binaries);
            problems.extend(self.unsupplied(facts, binaries.as_ref()));
            if binaries.is_some() && self.lacks != Lacks::default() {
                tools.extend(["gzip", "sha256sum", "tar"]);
                tools.extend((!facts.has("wget") || config.copies_from_nodes()).then_some("curl"));
            }
        }
        let absent = absent(facts, &tools).join(", ");
        if !absent.is_empty() {
            problems.push(format!("it lacks {absent}; install that with its package manager"));
        }
        problems
    }

    /// Missing CNI plugins are no problem, since many network add-ons bring their own.
    fn unsupplied(&self, facts: &Facts, binaries: Option<&Binaries>) -> Vec<String> {
        let mut problems = Vec::new();
        let any_source =
            "install that, or give the joiner a source, such as `install: {packages: {}}`";
        let kubernetes = [
            ("kubelet", self.lacks.kubelet, facts.kubelet, self.kubelet),
            ("kubeadm", self.lacks.kubeadm, facts.kubeadm, self.kubeadm),
        ];
        for (name, lacking, found, wanted) in kubernetes {
            if lacking && binaries.is_none() {
                let found = found.map_or(format!("no {name}"), |found| format!("{name} {found}"));
                problems.push(format!("it has {found}, and needs {wanted}; {any_source}"));
            }
        }
        let others = [
            ("containerd", self.lacks.containerd, binaries.map(|from| &from.containerd)),
            ("runc", self.lacks.runc, binaries.map(|from| &from.runc)),
            ("crictl", self.lacks.crictl, binaries.map(|from| &from.crictl)),
        ];
        for (name, _, address) in others.into_iter().filter(|&(_, lacking, _)| lacking) {
            let remedy = match address {
                Some(Some(_)) => continue,
                Some(None) => {
                    &format!("install that, or give its address as install.binaries.{name}")
                }
                None => any_source,
            };
            problems.push(format!("it has no {name} that runs; {remedy}"));
        }
        problems
    }
}

const NETWORK_TOOLS: [&str; 3] = ["conntrack", "ip", "iptables"];

fn absent<'a>(facts: &Facts, tools: &[&'a str]) -> Vec<&'a str> {
    tools.iter().copied().filter(|tool| !facts.has(tool)).collect()
}

pub(super) fn minor(version: Version) -> (u32, u32) {
    (version.major, version.minor)
}

/// What kubeadm enforces, which is less than its rule. It must be able to read the configuration
/// stored in the cluster, and it refuses a control plane more than one release behind itself and a
/// kubelet more than three. An older one than the kubelet may pass flags that are gone.
fn can_join(kubeadm: Version, kubelet: Version, cluster: Version) -> bool {
    (kubeadm >= V1BETA4 || cluster < V1BETA4)
        && kubeadm.minor <= cluster.minor + 1
        && kubelet.check_skew(kubeadm).is_ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const CLUSTER: Version = Version::new(1, 34, 3);

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    fn image(kubernetes: &str) -> Facts {
        let mut facts = Facts::bare();
        facts.present.extend(["containerd", "runc", "cni"].map(String::from));
        Facts { kubelet: Some(version(kubernetes)), kubeadm: Some(version(kubernetes)), ..facts }
    }

    fn judge(
        facts: &Facts,
        config: Value,
        pool: &str,
        cluster: Version,
    ) -> (Software, Vec<String>) {
        let config = serde_json::from_value(config).unwrap();
        let software = Software::choose(facts, &config, version(pool), cluster);
        (software, software.problems(facts, &config, cluster))
    }

    #[test]
    fn an_older_pool_joins_with_the_clusters_kubeadm() {
        let source = json!({"install": {"packages": {}}});
        let (software, problems) = judge(&image("1.33.4"), source.clone(), "1.33.4", CLUSTER);
        assert_eq!((software.kubelet, software.kubeadm), (version("1.33.4"), CLUSTER));
        assert_eq!(software.lacks, Lacks { kubeadm: true, ..Lacks::default() });
        assert_eq!(problems, [""; 0]);
        assert_eq!(judge(&Facts::bare(), source, "1.34.1", CLUSTER).0.kubeadm, version("1.34.1"));
    }

    #[test]
    fn without_a_source_an_images_kubeadm_is_used_where_it_can_work() {
        let (software, problems) = judge(&image("1.33.4"), json!({}), "1.33.4", CLUSTER);
        assert_eq!((software.kubeadm, problems), (version("1.33.4"), vec![]));

        let (_, problems) = judge(&image("1.30.2"), json!({}), "1.30.2", version("1.32.1"));
        assert!(problems[0].starts_with("it has kubeadm 1.30.2, and needs 1.32.1"), "{problems:?}");
    }

    #[test]
    fn says_what_a_bare_host_lacks_and_how_to_supply_it() {
        let (_, problems) = judge(&Facts::bare(), json!({}), "1.34.3", CLUSTER);
        assert_eq!(problems.len(), 4, "{problems:?}");
        assert!(problems.iter().all(|line| line.ends_with("`install: {packages: {}}`")));

        let source = json!({"install": {"binaries": {"runc": "https://a/runc"}}});
        let (_, problems) = judge(&Facts::bare(), source, "1.29.0", version("1.29.5"));
        assert!(problems[0].ends_with("install.binaries.containerd"), "{problems:?}");
        assert!(problems[1].ends_with("install.binaries.crictl"), "{problems:?}");
        assert!(problems[2].starts_with("it lacks conntrack;"), "{problems:?}");
    }

    #[test]
    fn a_kubelet_ahead_of_the_cluster_is_a_problem() {
        let (_, problems) = judge(&image("1.35.0"), json!({}), "1.35.0", CLUSTER);
        assert!(problems[0].contains("newer than the control plane"), "{problems:?}");
    }
}
