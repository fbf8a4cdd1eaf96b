//! What would stop an upgrade on a host, found before anything changes.
//!
//! A message names the host only as its object, so that hosts with one fault share one line.

mod releases;
#[cfg(test)]
mod tests;

use itertools::Itertools;
use poolkeeper_model::{
    Finding, FindingKind, Installed, Missing, MissingCause, RemovedApi, Version,
};

use releases::{
    API_SERVER, CGROUP_V1_REFUSED, CONTAINERD_1_DEPRECATED, CONTAINERD_1_REFUSED,
    CONTROLLER_MANAGER, ETCD_3_5_REFUSED, ETCD_3_6, ETCD_3_7, EtcdSeries, KUBELET,
    KUBESPRAYS_LEAST_ETCD, RELEASES, SCHEDULER,
};

const MIB: u64 = 1 << 20;
const KEPT_FREE: u64 = 1024 * MIB;
/// Programs, and the archives or packages that they come in.
const PER_KUBELET: u64 = 300 * MIB;
/// Images, packed and unpacked.
const PER_CONTROL_PLANE: u64 = 600 * MIB;

pub struct Surveyed<'a> {
    pub node: &'a str,
    pub installed: &'a Installed,
    /// The versions that its control plane will go through, in order. Empty on a worker.
    pub control_plane: &'a [Version],
    /// The same for its kubelet. In a rollback they are lower than what it runs.
    pub kubelet: &'a [Version],
}

pub fn check_host(host: &Surveyed) -> Vec<Finding> {
    let mut found = Vec::new();
    if let Some(&target) = host.control_plane.last() {
        for component in [API_SERVER, CONTROLLER_MANAGER, SCHEDULER] {
            found.extend(host.removed_settings(component, target));
        }
        found.extend(host.etcd_version(target));
        found.extend(host.etcd_v2(target));
        found.extend(host.removed_requests(target));
    }
    if let Some(&target) = host.kubelet.last() {
        found.extend(host.removed_settings(KUBELET, target));
        found.extend(host.cgroups(target));
        found.extend(host.containerd(target));
    }
    found.extend(host.disk_room());
    found.extend(host.installed.missing.iter().map(|missing| host.cannot_get(missing)));
    let uncarried = host.installed.uncarried.iter();
    found.extend(uncarried.map(|line| Finding::blocker(FindingKind::HandSetting, host.node, line)));
    found
}

/// Warns of a target that is newer than the table of releases.
pub fn check_target(target: Version) -> Option<Finding> {
    let [.., newest] = &RELEASES;
    let known = newest.version();
    (Version { patch: 0, ..target } > known).then(|| {
        let text = format!(
            "poolkeeper knows what Kubernetes removes only up to {}; read the later release notes \
             for flags, feature gates and versions of etcd, or use a newer poolkeeper",
            minor(known)
        );
        Finding::warning(FindingKind::UnknownRelease, target.to_string(), text)
    })
}

/// The API versions of stored resources that end after `from` and no later than `to`.
pub fn removed_apis(from: Version, to: Version) -> Vec<RemovedApi> {
    let mut removed = Vec::new();
    for release in RELEASES.iter().filter(|release| from < release.version()) {
        let removed_in = release.version();
        for &(api_version, resources) in release.apis.iter().filter(|_| removed_in <= to) {
            let api = |&resource| RemovedApi { api_version, resource, removed_in };
            removed.extend(resources.iter().map(api));
        }
    }
    removed
}

impl Surveyed<'_> {
    /// Each flag's name, without dashes, and its value, which may be empty.
    fn flags(&self, component: &str) -> Vec<(String, &str)> {
        let mut words = self.installed.arguments.get(component).into_iter().flatten().peekable();
        let mut flags = Vec::new();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix('-') else { continue };
            let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                (flag, words.next_if(|next| !next.starts_with('-')).map_or("", String::as_str))
            });
            // Kubernetes takes underscores for dashes.
            flags.push((name.trim_start_matches('-').replace('_', "-"), value));
        }
        flags
    }

    /// The items of a flag that takes a list and may be repeated.
    fn items(&self, component: &str, flag: &str) -> Vec<&str> {
        let values = self.flags(component).into_iter().filter(|(name, _)| name == flag);
        let items = values.flat_map(|(_, value)| value.split(','));
        items.map(|item| item.trim_matches([' ', '"', '\''])).collect()
    }

    fn gates(&self, component: &str) -> Vec<&str> {
        let settings = self.items(component, "feature-gates").into_iter();
        let names = settings.filter_map(|setting| setting.split('=').next());
        let mut gates = names.map(|name| name.trim().trim_start_matches("kube:")).collect_vec();
        let configured = self.installed.kubelet_configuration["featureGates"].as_object();
        if let Some(configured) = configured.filter(|_| component == KUBELET) {
            gates.extend(configured.keys().map(String::as_str));
        }
        gates
    }

    fn removed_settings(&self, component: &str, target: Version) -> Vec<Finding> {
        let (flags, gates) = (self.flags(component), self.gates(component));
        let lists = ["enable-admission-plugins", "disable-admission-plugins"];
        let plugins = lists.map(|flag| self.items(component, flag)).concat();
        let sources = self.installed.written_from.as_ref();
        let stays = |name: &str| sources.is_none_or(|text| text.contains(name));
        let places = match component {
            _ if sources.is_some() => "the inventory and from the host",
            KUBELET => "the host and from the ConfigMap kube-system/kubelet-config",
            _ => "its manifest and from the ConfigMap kube-system/kubeadm-config",
        };
        let mut found = Vec::new();
        for release in RELEASES.iter().filter(|release| release.version() <= target) {
            let mut block = |what: String| {
                let text = format!(
                    "{component} has {what}, which is gone in {}, and would not start; remove it \
                     from {places}, wherever it is set",
                    minor(release.version())
                );
                found.push(Finding::blocker(FindingKind::RemovedSetting, self.node, text));
            };
            let own = release.flags.iter().filter(|(owner, _)| *owner == component);
            for flag in own.flat_map(|(_, removed)| *removed) {
                if flags.iter().any(|(name, _)| name == flag) && stays(flag) {
                    block(format!("the flag --{flag}"));
                }
            }
            for gate in release.gates.iter().filter(|gate| gates.contains(gate) && stays(gate)) {
                block(format!("the feature gate {gate}"));
            }
            let removed = release.admission_plugins.iter();
            for plugin in removed.filter(|name| plugins.contains(name) && stays(name)) {
                block(format!("the admission plugin {plugin}"));
            }
        }
        found
    }

    fn cgroups(&self, target: Version) -> Option<Finding> {
        let is_allowed = match self.items(KUBELET, "fail-cgroupv1").last() {
            Some(value) => *value == "false",
            None => self.installed.kubelet_configuration["failCgroupV1"] == false,
        };
        (self.installed.has_cgroup_v1 && target >= CGROUP_V1_REFUSED && !is_allowed).then(|| {
            let text = format!(
                "it uses cgroup v1, on which a kubelet of {} or later does not start; boot it with \
                 systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false in the kubelet's \
                 configuration",
                minor(CGROUP_V1_REFUSED)
            );
            Finding::blocker(FindingKind::UnsupportedHost, self.node, text)
        })
    }

    fn containerd(&self, target: Version) -> Option<Finding> {
        let old = self.installed.containerd.filter(|version| version.major < 2)?;
        let text = format!(
            "it runs containerd {}, which a kubelet of {} or later cannot use; upgrade containerd \
             to 2.0 or later",
            minor(old),
            minor(CONTAINERD_1_REFUSED)
        );
        let finding = Finding::blocker(FindingKind::UnsupportedHost, self.node, text);
        if target >= CONTAINERD_1_REFUSED {
            Some(finding)
        } else {
            (target >= CONTAINERD_1_DEPRECATED).then(|| finding.into_warning())
        }
    }

    /// Whether the upgrade takes its etcd from an earlier minor version to this one, or past it.
    fn enters(&self, series: &EtcdSeries, target: Version) -> bool {
        let pinned = self.installed.pinned_etcd;
        self.installed.etcd.is_some_and(|running| running < series.first)
            && pinned.map_or(target >= series.kubeadm, |pinned| pinned >= series.first)
    }

    /// What kubeadm installs on the way does not count: no release is known to install enough.
    fn etcd_version(&self, target: Version) -> Option<Finding> {
        let running = self.installed.etcd?;
        let to_3_6 = match self.installed.written_from {
            Some(_) => EtcdSeries { least: KUBESPRAYS_LEAST_ETCD, ..ETCD_3_6 },
            None => ETCD_3_6,
        };
        let is_too_early =
            |series: &&EtcdSeries| self.enters(series, target) && running < series.least;
        let must_leave_3_5 = running < ETCD_3_6.first && target >= ETCD_3_5_REFUSED;
        let last_with_3_5 = format!("1.{}", ETCD_3_5_REFUSED.minor - 1);
        let pin = match self.installed.written_from {
            Some(_) => "etcd_version in the inventory",
            None => "etcd.local.imageTag in the ConfigMap kube-system/kubeadm-config",
        };
        let text = match [to_3_6, ETCD_3_7].iter().find(is_too_early) {
            Some(EtcdSeries { first, least, .. }) => {
                let upgrade = match must_leave_3_5 && *least < ETCD_3_6.first {
                    true => format!("an upgrade to {last_with_3_5} at most"),
                    false => "this upgrade".into(),
                };
                format!(
                    "etcd is at {running}, and must run {least} or later before it goes to {}; set \
                     {pin} to a release of {least} or a later {}, which {upgrade} then \
                     installs, and remove that pin before a later upgrade",
                    minor(*first),
                    minor(*least)
                )
            }
            None if must_leave_3_5 && !self.enters(&ETCD_3_6, target) => format!(
                "etcd is pinned below 3.6, which kubeadm {} and later cannot run; go no further \
                 than {last_with_3_5}, and once etcd runs {} or later, remove {pin}",
                minor(ETCD_3_5_REFUSED),
                ETCD_3_6.least
            ),
            None => return None,
        };
        Some(Finding::blocker(FindingKind::EtcdVersion, self.node, text))
    }

    fn etcd_v2(&self, target: Version) -> Option<Finding> {
        let has_flag = self.flags("etcd").iter().any(|(name, _)| name == "enable-v2");
        let text = "etcd has the flag --enable-v2, which is gone in 3.6, and would not start; \
                    remove it from its manifest and from the ConfigMap kube-system/kubeadm-config, \
                    and see that `etcdutl check v2store` finds no data";
        (has_flag && self.enters(&ETCD_3_6, target))
            .then(|| Finding::blocker(FindingKind::RemovedSetting, self.node, text))
    }

    fn removed_requests(&self, target: Version) -> Vec<Finding> {
        let warn = |text: String| Finding::warning(FindingKind::RemovedApi, self.node, text);
        let Some(lines) = &self.installed.deprecated_requests else {
            let text = "its API server could not be asked whether removed APIs are in use; look \
                        for apiserver_requested_deprecated_apis in that server's /metrics";
            return vec![warn(text.into())];
        };
        let requests = lines.iter().filter_map(|line| requested(line)).unique();
        let removed = requests.filter(|(_, removed_in)| *removed_in <= target);
        let describe = |(api, removed_in)| {
            format!(
                "a client has asked for {api}, which is gone in {}; find it by the annotation \
                 k8s.io/removed-release in the audit log, and update it",
                minor(removed_in)
            )
        };
        removed.map(describe).map(warn).collect()
    }

    /// Which disk gets what is not known, so each must have room for all of it.
    fn disk_room(&self) -> Vec<Finding> {
        // One for the snapshot, and one for kubeadm's copy of the data.
        let copies = if self.control_plane.is_empty() { 0 } else { 2 };
        let added = PER_KUBELET * self.kubelet.len() as u64
            + PER_CONTROL_PLANE * self.control_plane.len() as u64
            + self.installed.etcd_bytes * copies;
        let needed = KEPT_FREE + added;
        let disks = self.installed.disks.iter().filter(|_| added > 0);
        let shortages = disks.filter_map(|disk| match disk.free_bytes < needed {
            true => Some(format!(
                "the disk of {} has {} MiB free, and the upgrade needs {} MiB; free some or \
                 enlarge it",
                disk.place,
                disk.free_bytes / MIB,
                needed.div_ceil(MIB)
            )),
            false => disk.shortage(),
        });
        shortages.map(|text| Finding::blocker(FindingKind::DiskFull, self.node, text)).collect()
    }

    fn cannot_get(&self, Missing { version, what, cause }: &Missing) -> Finding {
        let text = match cause {
            MissingCause::NoRelease => format!(
                "its source has no release {version} ({what}); name a version that exists, or add \
                 this one to the mirror"
            ),
            MissingCause::Unavailable(cause) => format!(
                "it cannot get {what} for {version}: {cause}; check its network, proxy and mirrors"
            ),
            MissingCause::Unsupported(advice) => {
                format!("{what} does not know {version}; {advice}")
            }
            MissingCause::Unchecked(cause) => format!(
                "whether it can get {what} for {version} could not be checked: {cause}; it is \
                 fetched before anything changes"
            ),
        };
        let finding = Finding::blocker(FindingKind::Unavailable, self.node, text);
        if matches!(cause, MissingCause::Unchecked(_)) { finding.into_warning() } else { finding }
    }
}

/// The API that a line of the metric says was asked for, and the release that removes it.
fn requested(line: &str) -> Option<(String, Version)> {
    let (labels, value) = line.split_once('{')?.1.split_once('}')?;
    let label = |name: &str| {
        let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
    };
    let removed_in = format!("{}.0", label("removed_release")).parse().ok()?;
    let api_version = format!("{}/{}", label("group"), label("version"));
    let api = format!("{} in {}", label("resource"), api_version.trim_start_matches('/'));
    (value.split_whitespace().next() == Some("1")).then_some((api, removed_in))
}

fn minor(version: Version) -> String {
    format!("{}.{}", version.major, version.minor)
}
