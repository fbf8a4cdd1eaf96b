//! What poolkeeper knows about: its records, the [`Snapshot`] that the planner reads, and the
//! [`Provider`] and [`Joiner`] traits. Nothing here does I/O.

#[macro_use]
mod text;

mod adoption;
mod approval;
mod claims;
mod disk;
mod etcd;
mod examination;
mod failure;
mod finding;
mod host_ops;
mod host_state;
mod interval;
mod job;
mod joiner;
pub mod keys;
mod kubelet;
mod loss;
mod machine;
mod machine_requests;
mod maintenance;
mod meta;
pub mod names;
mod node;
mod pool;
mod pool_phase;
mod pool_rules;
mod preflight;
mod progress;
mod provider;
pub mod quantity;
mod rejoin;
mod remedy;
mod requests;
mod roll;
mod run;
mod schedule;
mod scripts;
mod second_replica;
mod snapshot;
mod step;
mod taint;
mod upgrade;
mod version;
mod window;
pub mod workloads;

pub use adoption::{AdoptRequest, Adoption, Candidate};
pub use approval::{Approval, PoolApproval};
pub use disk::Disk;
pub use etcd::{Etcd, EtcdHazard, EtcdMember, MemberHealth, host_in, with_port};
pub use examination::{
    ApiServer, Certificate, Contents, Examination, HostReport, KnownHost, LocalEtcd, Purpose,
    Unexamined,
};
pub use failure::{Failure, FailureKind, Invalid};
pub use finding::{Finding, FindingKind, Severity};
pub use host_ops::{
    AddressView, Balancer, HostAction, HostOperations, Patcher, Repointing, WorkLeft,
};
pub use host_state::{HostReading, HostState, Validity};
pub use interval::Interval;
pub use job::{Batching, Checkpoint, Context, Job, Neighbour, Progress, Reply, Reporter, Silent};
pub use joiner::{
    JoinRequest, JoinToken, Joiner, JoinerTraits, LeaveRequest, NodeMove, NodeSpec, Occupant,
    Peers, PoolLabels, TokenIssuer,
};
pub use kubelet::KubeletSettings;
pub use loss::{Accepted, Loss, LossKind, Losses};
pub use machine::{
    Adopting, Express, FailedAttempt, Machine, MachineSpec, MachineState, MachineStatus, Owned,
    Phase, Placement, Revision, RollProgress, Work,
};
pub use maintenance::{Maintenance, MaintenanceProgress, MaintenanceStage, Reboot};
pub use meta::{API_VERSION, GROUP, Meta, VERSION};
pub use node::{Disruption, Node, Readiness, Resources};
pub use pool::{
    Condition, DrainPolicy, Lifecycle, MachineShape, NodePool, PoolSpec, PoolStatus, Role,
};
pub use pool_phase::{PoolPhase, PoolProgress};
pub use pool_rules::Problem;
pub use preflight::{ExpressJoin, PlannedRun, Preflight, Prospect, Prospects};
pub use progress::{Departure, DrainState, Membership, Provisioning};
pub use provider::{
    Catalog, CreateRequest, DestroyRequest, Flavor, Host, Instance, Listing, Mark, Orders,
    Presence, Provider, ProviderTraits,
};
pub use rejoin::{Carried, Rejoin, Repair};
pub use remedy::Remedy;
pub use requests::{NewPool, PoolEdit, PoolSettings, RollRequest, RolloutEdit, Steering};
pub use roll::{Amount, Awaited, Hold, RollIntent, Rollout, Soak, Strategy, Workload};
pub use run::{LogEntry, Process, Run, RunPhase, RunSpec, RunStatus, Stage};
pub use schedule::Schedule;
pub use scripts::{Moment, NodeScripts, ScriptNode, ScriptView, lacks_secret};
pub use second_replica::{LoneReplica, SurgeRefusal};
pub use snapshot::{
    Backend, ClusterInfo, InvalidRecord, Limits, Observed, ProviderView, Site, Snapshot,
};
pub use step::{Action, Step, WideStep};
pub use taint::{Effect, Taint};
pub use upgrade::{
    Installed, KubeadmSettings, Missing, MissingCause, NodeHost, RemovedApi, StockAddOns,
    UpgradePart, UpgradeRequest, Upgrader,
};
pub use version::Version;
pub use window::{Freeze, MaintenancePolicy, Window};

/// Node labels by key.
pub type Labels = std::collections::BTreeMap<String, String>;

/// Keeps default values out of records, which stay small and readable.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
