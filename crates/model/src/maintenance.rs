//! Work on a node's host in place: an upgrade, patches, a script, a reboot or new certificates.

use std::borrow::Cow;

use itertools::Itertools;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amount, FailedAttempt, Interval, KubeletSettings, Lifecycle, Machine, Node, NodePool, Snapshot,
    Version, is_default,
};

/// Firmware and memory tests can take a server a quarter of an hour.
const REBOOT_TIMEOUT: Interval = Interval::seconds(20 * 60);

/// What is to be done to a host in place. It never changes: another takes its place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Maintenance {
    /// The host notes under this time what it has finished, so that nothing is done twice.
    #[serde(skip_serializing_if = "is_default")]
    pub asked_at: Option<Timestamp>,
    /// The versions that its etcd and control plane go through. That needs no drain.
    #[serde(skip_serializing_if = "is_default")]
    pub control_plane: Vec<Version>,
    /// The versions that its kubelet goes through, with a drain for each.
    #[serde(skip_serializing_if = "is_default")]
    pub kubelet: Vec<Version>,
    /// The settings that its kubelet gets in place of those that it has.
    #[serde(skip_serializing_if = "is_default")]
    pub kubelet_settings: Option<KubeletSettings>,
    #[serde(skip_serializing_if = "is_default")]
    pub upgrade_packages: bool,
    /// The SHA-256 digest of a script that the command has put on the host.
    #[serde(skip_serializing_if = "is_default")]
    pub script: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub reboot: Reboot,
    #[serde(skip_serializing_if = "is_default")]
    pub reboot_timeout: Option<Interval>,
    #[serde(skip_serializing_if = "is_default")]
    pub renew_certificates: bool,
    /// In place of the pool's own.
    #[serde(skip_serializing_if = "is_default")]
    pub max_unavailable: Option<Amount>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reboot {
    #[default]
    Never,
    IfRequired,
    Always,
}
displayed_as_stored!(Reboot);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MaintenanceProgress {
    #[serde(skip_serializing_if = "is_default")]
    pub stage: MaintenanceStage,
    /// How many of the control plane's versions it has reached.
    #[serde(skip_serializing_if = "is_default")]
    pub control_plane_steps: u32,
    /// The same for the kubelet's.
    #[serde(skip_serializing_if = "is_default")]
    pub kubelet_steps: u32,
    /// The Node was cordoned before its turn, and stays so.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_cordon: bool,
    /// Why it got its old kubelet back.
    #[serde(skip_serializing_if = "is_default")]
    pub reverted_for: Option<FailedAttempt>,
}

/// Prepared: it has all that it needs, and waits for its turn. Selected: its turn has begun.
/// Changed: the work on its host is done. Reverting and Reverted: its new kubelet has failed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum MaintenanceStage {
    #[default]
    Asked,
    Prepared,
    Selected,
    Changed,
    Reverting,
    Reverted,
}

impl Maintenance {
    pub fn of_kubelet(version: Version) -> Self {
        Self { kubelet: vec![version], ..Self::default() }
    }

    pub fn of_settings(settings: &KubeletSettings) -> Self {
        Self { kubelet_settings: Some(settings.clone()), ..Self::default() }
    }

    /// Whether a pool's record can imply it, rather than a command or a window ask for it.
    pub fn follows_record(&self) -> bool {
        self.is_upgrade() || self.kubelet_settings.is_some()
    }

    pub fn is_upgrade(&self) -> bool {
        !self.control_plane.is_empty() || !self.kubelet.is_empty()
    }

    pub fn changes_system(&self) -> bool {
        self.upgrade_packages || self.script.is_some() || self.reboot != Reboot::Never
    }

    pub fn drains(&self) -> bool {
        !self.kubelet.is_empty() || self.kubelet_settings.is_some() || self.changes_system()
    }

    pub fn reboot_timeout(&self) -> Interval {
        self.reboot_timeout.unwrap_or(REBOOT_TIMEOUT)
    }

    /// Whether they ask for the same work, whenever and at whatever pace.
    pub fn is_like(&self, other: &Self) -> bool {
        let work = |own: &Self| Self {
            asked_at: None,
            reboot_timeout: None,
            max_unavailable: None,
            ..own.clone()
        };
        work(self) == work(other)
    }

    /// What is done to the system in its turn, such as "upgrade packages, reboot if required".
    pub fn system_work(&self) -> String {
        let script =
            |digest: &String| format!("run the script {}", digest.get(..12).unwrap_or(digest));
        let settings = |settings: &KubeletSettings| match settings.is_empty() {
            true => "reset the kubelet's settings".to_owned(),
            false => format!("give the kubelet {}", settings.entries().join(" ")),
        };
        let parts = [
            self.kubelet_settings.as_ref().map(settings),
            self.upgrade_packages.then(|| "upgrade packages".to_owned()),
            self.script.as_ref().map(script),
            self.renew_certificates.then(|| "renew certificates, restart what uses them".into()),
            (self.reboot == Reboot::Always).then(|| "reboot".into()),
            (self.reboot == Reboot::IfRequired).then(|| "reboot if required".into()),
        ];
        parts.into_iter().flatten().join(", ")
    }

    /// What is wrong with one that someone else may have written.
    pub(crate) fn problem(&self) -> Option<&'static str> {
        let is_digest =
            |text: &String| text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit());
        let is_marked = self.changes_system() || self.renew_certificates;
        let kinds = [is_marked, self.is_upgrade(), self.kubelet_settings.is_some()];
        if !self.script.as_ref().is_none_or(is_digest) {
            Some("spec.maintenance.script is not a SHA-256 digest")
        } else if is_marked && self.asked_at.is_none() {
            Some("spec.maintenance.askedAt is missing")
        } else if kinds.into_iter().filter(|is_asked| *is_asked).count() != 1 {
            Some("spec.maintenance must ask for one of an upgrade, kubelet settings and other work")
        } else {
            None
        }
    }

    /// The versions that the control plane has yet to go through.
    pub fn control_plane_after(&self, progress: &MaintenanceProgress) -> &[Version] {
        self.control_plane.get(progress.control_plane_steps as usize..).unwrap_or_default()
    }

    pub fn kubelet_after(&self, progress: &MaintenanceProgress) -> &[Version] {
        self.kubelet.get(progress.kubelet_steps as usize..).unwrap_or_default()
    }
}

impl Machine {
    /// Whether its last maintenance was this very work, and no earlier than that.
    pub fn has_had(&self, work: &Maintenance, since: Timestamp) -> bool {
        self.status.maintained_at >= Some(since) && self.status.maintained_for == work.system_work()
    }

    pub fn has_settings(&self, settings: &KubeletSettings) -> bool {
        self.status.kubelet == *settings && !self.status.kubelet_in_doubt
    }

    /// Whether its Node shows that someone has taken its settings off its kubelet.
    pub fn has_lost_settings(&self, node: &Node) -> bool {
        let status = &self.status;
        !status.kubelet.is_empty()
            && !status.kubelet_in_doubt
            && status.node_uid.as_ref() == Some(&node.uid)
            && node.is_ready()
            && node.most_pods() > 0
            && status.kubelet.contradicted_by(node).is_some()
    }

    /// A node that is still held for its first proof runs no workload, so it needs no drain for them.
    pub fn takes_settings_at_once(&self, pool: &NodePool, is_held: bool) -> bool {
        is_held && !self.is_in_maintenance() && !self.has_settings(&pool.spec.kubelet)
    }

    /// The settings that its record asks for in place.
    pub fn next_settings(&self) -> Option<&KubeletSettings> {
        self.spec.maintenance.as_ref()?.kubelet_settings.as_ref()
    }

    /// Whether its turn has begun, so that it counts as unavailable.
    pub fn is_in_maintenance(&self) -> bool {
        self.spec.maintenance.is_some()
            && self.status.maintenance.stage >= MaintenanceStage::Selected
    }

    pub fn next_control_plane(&self) -> Option<Version> {
        let asked = self.spec.maintenance.as_ref().filter(|_| !self.is_leaving())?;
        asked.control_plane_after(&self.status.maintenance).first().copied()
    }

    pub fn next_kubelet(&self) -> Option<Version> {
        self.spec.maintenance.as_ref()?.kubelet_after(&self.status.maintenance).first().copied()
    }
}

impl NodePool {
    /// Whether the machine is to get the pool's kubelet settings, and its record does not say so yet.
    /// Settings that the pool has given up are dropped, unless the kubelet has them already.
    pub fn has_settings_for(&self, machine: &Machine, node: Option<&Node>) -> bool {
        let (wanted, status) = (&self.spec.kubelet, &machine.status);
        match &machine.spec.maintenance {
            None if node.is_some_and(|node| machine.has_lost_settings(node)) => true,
            None => !machine.has_settings(wanted) && status.node_uid.is_some(),
            Some(_) if status.maintenance.stage > MaintenanceStage::Selected => false,
            Some(_) => machine.next_settings().is_some_and(|asked| asked != wanted),
        }
    }

    /// What the machine's record asks for, or what follows from the pool's kubelet settings or from
    /// the strategy InPlace.
    pub fn maintenance_of<'a>(
        &self,
        machine: &'a Machine,
        node: Option<&Node>,
    ) -> Option<Cow<'a, Maintenance>> {
        if self.spec.lifecycle != Lifecycle::Active || machine.is_going() {
            return None;
        } else if self.has_settings_for(machine, node)
            && (machine.spec.maintenance.is_some() || !self.is_old(machine, node))
        {
            return Some(Cow::Owned(Maintenance::of_settings(&self.spec.kubelet)));
        }
        let follows = self.spec.rollout.is_in_place()
            && self.hold().is_none()
            && !self.spec.role.holds_quorum()
            && self.spec.version != Some(machine.spec.revision.version)
            && node.is_some_and(|node| node.version != self.spec.version)
            && !self.is_old(machine, node);
        let implied = || self.spec.version.filter(|_| follows).map(Maintenance::of_kubelet);
        machine.spec.maintenance.as_ref().map(Cow::Borrowed).or_else(|| implied().map(Cow::Owned))
    }

    /// How many of its `size` nodes may be out for this maintenance at once.
    pub fn most_in_maintenance(&self, asked: &Maintenance, size: u32) -> u32 {
        let given = asked.max_unavailable.as_ref().or(self.spec.rollout.max_unavailable.as_ref());
        let given = given.filter(|_| !self.spec.role.holds_quorum());
        given.map_or(1, |amount| amount.of(size, false).max(1))
    }
}

impl Snapshot {
    /// The version that the control plane as a whole is to reach next.
    pub fn next_control_plane(&self) -> Option<Version> {
        self.machines.values().filter_map(|machine| machine.next_control_plane()).min()
    }

    pub fn maintenance_of<'a>(&self, machine: &'a Machine) -> Option<Cow<'a, Maintenance>> {
        let pool = self.pools.get(&machine.spec.pool)?;
        let may_have = machine.spec.maintenance.is_some()
            || pool.spec.rollout.is_in_place()
            || !pool.spec.kubelet.is_empty()
            || !machine.has_settings(&pool.spec.kubelet);
        may_have.then(|| pool.maintenance_of(machine, self.node_of(machine))).flatten()
    }
}
