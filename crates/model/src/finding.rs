use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Loss, LossKind, Remedy};

/// Something that stops a plan, or that its reader should know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub severity: Severity,
    #[schemars(with = "String")]
    pub kind: FindingKind,
    /// The pod, budget, pool or machine, as namespace/name or name.
    pub object: String,
    /// What is the matter, and how to clear it.
    pub message: String,
    /// What would have to be accepted, or has been, to go on regardless.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<Loss>,
    /// What can be asked for to get past it, the gentlest first. The message names none of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub remedies: Vec<Remedy>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Blocker,
    Warning,
}
displayed_as_stored!(Severity);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    BudgetBlocks,
    BudgetWaits,
    OverlappingBudgets,
    BarePod,
    LocalData,
    PinnedVolume,
    WillNotFit,
    DoNotEvict,
    JobInterrupted,
    JobRunning,
    VolumeCopies,
    StorageUnhealthy,
    GateFailed,
    /// Something that the forecast cannot judge.
    Unknown,
    PodStuck,
    VolumeAttached,
    Quota,
    /// A provider with a fixed list of hosts has too few free.
    NoFreeHost,
    VersionSkew,
    Quorum,
    InvalidRecord,
    NotApproved,
    NotOurs,
    StepFailed,
    StepBlocked,
    ProviderUnreachable,
    ProviderUnready,
    UnknownShape,
    Drift,
    LocalState,
    MachineGone,
    StrayMachine,
    DuplicateMachine,
    OrphanedMachine,
    NodeNotReady,
    Outdated,
    Paused,
    AwaitingPromotion,
    AwaitingApproval,
    Unhealthy,
    RolledBack,
    TaintEvicts,
    SizeOwner,
    UnfinishedRun,
    TimedOut,
    JoinerUnready,
    AwaitingReview,
    ClusterUnreachable,
    InventoryMisread,
    NoClusterHosts,
    GroupAsHost,
    OldGroupName,
    IgnoredVariable,
    UnusedVariables,
    UnpinnedVersion,
    HostWithoutNode,
    NodeWithoutHost,
    RoleMismatch,
    LabelMismatch,
    TaintMismatch,
    VersionMismatch,
    LoadBalancer,
    HostUnreachable,
    HostKeyChanged,
    RuntimeStopped,
    KubeletStopped,
    EtcdStopped,
    StaleCredentials,
    WipedHost,
    LeftoverNode,
    NodeMissing,
    StaleEtcdMember,
    AddressChanged,
    StaleEndpoint,
    StaleCertificate,
    CertificateExpiring,
    ForgottenCordon,
    /// Out, for no cause that poolkeeper can name.
    Unresponsive,
    EtcdUnhealthy,
    QuorumLost,
    ClockSkew,
    JoinTokenLeft,
    DaemonSetKeptOut,
    DiskFull,
    ProofFailed,
    PeersDiffer,
    HandSetting,
    SiteMismatch,
    /// A flag, feature gate or admission plugin that the target of an upgrade no longer has.
    RemovedSetting,
    RemovedApi,
    UnsupportedHost,
    /// A program, package or image that a host cannot get.
    Unavailable,
    EtcdVersion,
    UnknownRelease,
    /// The API will not answer for a while, as its only host restarts.
    Outage,
    UnfinishedMaintenance,
    OutOnPurpose,
    OutsideWindow,
    ScriptChanged,
    MissingSecret,
    UnlistedZone,
    OtherZone,
    UnmanagedNodeDown,
    /// A kind that a newer version wrote.
    #[serde(other)]
    Other,
}
displayed_as_stored!(FindingKind);

impl FindingKind {
    /// Whether the provider has no room, so that fewer machines might still fit.
    pub fn is_shortage(self) -> bool {
        matches!(self, Self::Quota | Self::NoFreeHost)
    }
}

impl Finding {
    pub fn blocker(kind: FindingKind, object: impl Into<String>, text: impl Into<String>) -> Self {
        let (object, message) = (object.into(), text.into());
        Self { severity: Severity::Blocker, kind, object, message, loss: None, remedies: vec![] }
    }

    pub fn warning(kind: FindingKind, object: impl Into<String>, text: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::blocker(kind, object, text) }
    }

    pub fn losing(self, loss: Loss) -> Self {
        Self { loss: Some(loss), ..self }
    }

    pub fn offering(mut self, remedies: impl IntoIterator<Item = impl Into<Remedy>>) -> Self {
        self.remedies.extend(remedies.into_iter().map(Into::into));
        self
    }

    /// Offers to accept its loss, if it has one.
    pub fn offering_its_loss(self) -> Self {
        let kind = self.loss.as_ref().map(|loss| loss.kind);
        self.offering(kind)
    }

    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// Whether it marks a place where a roll was asked to wait, rather than a fault.
    pub fn is_gate(&self) -> bool {
        matches!(
            self.kind,
            FindingKind::Paused | FindingKind::AwaitingPromotion | FindingKind::OutsideWindow
        )
    }

    pub fn is_blocker(&self) -> bool {
        self.severity == Severity::Blocker
    }

    /// A blocker that is no gate.
    pub fn is_fault(&self) -> bool {
        self.is_blocker() && !self.is_gate()
    }

    /// The message and its remedies. `how` says how the reader asks for each.
    pub fn advice(&self, how: impl Fn(Remedy) -> String) -> String {
        let known = self.remedies.iter().filter(|remedy| **remedy != LossKind::Other.into());
        let remedies = known.map(|remedy| format!("; {}, {}", remedy.purpose(), how(*remedy)));
        self.message.clone() + &String::from_iter(remedies)
    }

    /// The same, for a pool that awaits approval.
    pub fn asking_approval(&self) -> String {
        let Self { message, object, .. } = self;
        format!(
            "{message}; to approve it, use the dashboard or run: poolkeeper apply --pool {object}"
        )
    }

    /// For an Event, a status or a log, whose reader has the pool's record to edit.
    pub fn in_words(&self) -> String {
        format!("{}: {}", self.object, self.advice(Remedy::as_field))
    }
}
