//! Everything that the planner may know, at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Action, Catalog, Disruption, Failure, Finding, FindingKind, Instance, Invalid, JoinerTraits,
    Listing, LogEntry, Machine, Moment, Node, NodePool, Placement, ProviderTraits, Role, Run,
    ScriptView, Step, Validity, Version, invalid, names,
};

/// Maps are ordered, so that the same input always gives the same plan.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: Timestamp,
    pub cluster: ClusterInfo,
    pub site: Site,
    pub pools: BTreeMap<String, Arc<NodePool>>,
    pub machines: BTreeMap<String, Arc<Machine>>,
    pub nodes: BTreeMap<String, Arc<Node>>,
    pub runs: BTreeMap<String, Arc<Run>>,
    /// Records that could not be read, by kind and name.
    pub invalid: BTreeMap<(&'static str, String), InvalidRecord>,
    /// The runs whose approvals count now: running, and attended.
    pub acting: BTreeSet<String>,
    /// What this engine is doing, by machine. Other recorded work was abandoned.
    pub busy: BTreeMap<String, Step>,
    /// How many machines have been recorded, by run and pool. Unlike the records, it never
    /// falls, so that whatever deletes records cannot make a run create machines without end.
    pub made: BTreeMap<(String, String), u32>,
    /// What draining each node would cost, where a scale-down has to choose.
    pub disruption: BTreeMap<String, Disruption>,
    /// Node names that stored data still points at, which no new machine may take.
    pub claimed_names: BTreeSet<String>,
    /// Why the controller leaves a pool's work undone, by pool.
    pub held: BTreeMap<String, Finding>,
    /// The pools for which the plan that is being made replaces only named machines.
    pub named_only: BTreeSet<String>,
    /// By pool, where that plan was asked to put new machines.
    pub placements: BTreeMap<String, Vec<Placement>>,
    /// The one that the API server shows, where that has been looked at.
    pub api_certificate: Option<Validity>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterInfo {
    /// The site file's name for it.
    pub name: String,
    /// The UID of the kube-system namespace.
    pub uid: String,
    /// The API server's version.
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InvalidRecord {
    /// The pool that is held still until the record is corrected, where that can be told.
    pub pool: Option<String>,
    pub problem: String,
}

impl InvalidRecord {
    pub fn describe(&self, kind: &str, name: &str) -> String {
        format!(
            "the {kind} record cannot be read: {}; correct it with: kubectl edit {}s.poolkeeper.dev {name}",
            self.problem,
            kind.to_lowercase()
        )
    }
}

/// A provider or joiner, by its name in the site file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    Provider(String),
    Joiner(String),
}

/// What the site file offers and allows.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub providers: BTreeMap<String, ProviderView>,
    pub joiners: BTreeMap<String, JoinerTraits>,
    pub scripts: BTreeMap<String, ScriptView>,
    pub limits: Limits,
    /// The machines whose etcd member was not sound when the plan was made.
    pub ailing: BTreeSet<String>,
}

/// Bounds on what any pool may ask for, whoever wrote its record.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    pub max_pool_size: Option<u32>,
    pub images: Option<Vec<String>>,
    pub roles: Option<Vec<Role>>,
}

#[derive(Clone, Debug, Default)]
pub struct ProviderView {
    pub traits: ProviderTraits,
    /// `None` until the provider has been asked. The error says why it did not answer.
    pub observed: Option<Result<Arc<Observed>, Failure>>,
}

/// What a provider said of itself.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// When the question was put: the listing may be as old as that, and no older.
    pub asked_at: Timestamp,
    pub catalog: Catalog,
    pub listing: Listing,
    /// Recorded IDs that the provider, asked about each, says do not exist.
    pub absent: BTreeSet<String>,
    /// Recorded IDs whose machine bears some other mark, or none.
    pub foreign: BTreeSet<String>,
    /// Recorded IDs that exist, and that the listing left out.
    pub omitted: BTreeSet<String>,
    /// The Machine UIDs that had a record around the time of the listing, which another run may
    /// have made or removed meanwhile.
    pub recorded: BTreeSet<String>,
}

impl ProviderView {
    pub fn answer(&self) -> Option<&Observed> {
        self.observed.as_ref()?.as_deref().ok()
    }
}

impl Site {
    /// What to call it when this provider has no room for a machine.
    pub fn shortage_at(&self, provider: &str) -> FindingKind {
        match self.providers.get(provider).is_some_and(|view| view.traits.keeps_hosts) {
            true => FindingKind::NoFreeHost,
            false => FindingKind::Quota,
        }
    }

    pub fn provider_for(&self, name: Option<&str>) -> Result<(&str, &ProviderView), Invalid> {
        choose("provider", &self.providers, name)
    }

    pub fn joiner_for(&self, name: Option<&str>) -> Result<(&str, &JoinerTraits), Invalid> {
        choose("joiner", &self.joiners, name)
    }

    pub fn script(&self, name: &str) -> Result<&ScriptView, Invalid> {
        choose("script", &self.scripts, Some(name)).map(|(_, script)| script)
    }

    /// Those of the pool's scripts that have a part for this moment, in their order.
    pub fn scripts_for<'a>(
        &'a self,
        pool: &'a NodePool,
        moment: Moment,
    ) -> impl Iterator<Item = (&'a String, &'a ScriptView)> {
        let named = pool.spec.scripts.iter().filter_map(|name| self.scripts.get_key_value(name));
        named.filter(move |(_, script)| script.moments.contains(&moment))
    }

    /// Forgets that a machine which has just been made was once absent.
    pub fn relist(&mut self, id: &str) {
        let answers =
            self.providers.values_mut().filter_map(|view| view.observed.as_mut()?.as_mut().ok());
        answers
            .filter(|answer| answer.absent.contains(id))
            .for_each(|answer| _ = Arc::make_mut(answer).absent.remove(id));
    }

    /// Takes a machine that was just destroyed out of its provider's listing.
    pub fn unlist(&mut self, provider: &str, id: &str) {
        let observed = self.providers.get_mut(provider).and_then(|view| view.observed.as_mut());
        if let Some(Ok(answer)) = observed {
            let instances = &mut Arc::make_mut(answer).listing.instances;
            if let Some(position) = instances.iter().rposition(|instance| instance.id == id) {
                instances.swap_remove(position);
            }
        }
    }
}

/// The entry that is named, or else the only one.
fn choose<'a, T>(
    what: &str,
    entries: &'a BTreeMap<String, T>,
    name: Option<&str>,
) -> Result<(&'a str, &'a T), Invalid> {
    let known = || entries.keys().map(String::as_str);
    let found = match name {
        Some(name) => entries.get_key_value(name),
        None => entries.iter().exactly_one().ok(),
    };
    found.map(|(name, entry)| (name.as_str(), entry)).ok_or_else(|| match name {
        None if entries.is_empty() => invalid!("the site file has no {what}; add one under {what}s"),
        Some(name) if entries.is_empty() => {
            invalid!("the site file has no {what} {name:?}; add it under {what}s")
        }
        Some(name) => {
            invalid!("the site file has no {what} {name:?}; {}", names::suggest(name, known()))
        }
        None => invalid!(
            "the site file has several {what}s, so the pool must name one of {}, as `{what}` in its \
             file or with --{what} when it is created",
            names::some_of(&known().collect::<Vec<_>>(), 16)
        ),
    })
}

impl Snapshot {
    /// The machine's own Node. A stranger's Node of the same name is not it.
    pub fn node_of(&self, machine: &Machine) -> Option<&Node> {
        self.nodes.get(machine.name()).map(Arc::as_ref).filter(|node| machine.is_behind(node))
    }

    pub fn machines_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Machine> {
        self.machines.values().map(Arc::as_ref).filter(move |machine| machine.spec.pool == pool)
    }

    /// How many of the pool's machines are staying.
    pub fn staying(&self, pool: &str) -> u32 {
        self.machines_of(pool).filter(|machine| !machine.is_leaving()).count() as u32
    }

    /// The pool's record as it must be once a node has moved out of it or into it. Its size is
    /// changed only if it is still the one from before.
    pub fn after_move(&self, pool: &NodePool, machine: &Machine) -> NodePool {
        let (mut pool, staying) = (pool.clone(), self.staying(pool.name()));
        let has_gained = pool.name() == machine.spec.pool;
        let before = if has_gained { staying.checked_sub(1) } else { Some(staying + 1) };
        if pool.spec.size.is_some() && pool.spec.size == before {
            pool.spec.size = Some(staying);
        }
        // Its Node's label says whose it is, should its record be lost.
        pool.spec.imported_nodes.retain(|node| has_gained || node != machine.name());
        pool
    }

    /// The record, other than `machine`, that has this instance by its ID or its mark.
    pub fn other_owner(
        &self,
        instance: &Instance,
        provider: &str,
        machine: &Machine,
    ) -> Option<&str> {
        let owns = |other: &&Arc<Machine>| {
            let by_id = other.spec.provider.as_deref() == Some(provider)
                && other.status.provider_id.as_ref() == Some(&instance.id);
            let by_mark = instance.mark.as_ref().is_some_and(|mark| mark.machine == other.spec.uid);
            other.name() != machine.name() && (by_id || by_mark)
        };
        self.machines.values().find(owns).map(|other| other.name())
    }

    /// The provider or joiner that carries the step out, if one does.
    pub fn backend_of(&self, step: &Step) -> Option<Backend> {
        use Action::*;
        let machine = self.machines.get(&step.machine)?;
        let joiner = || {
            let name = machine.joiner(self.pools.get(&step.pool)?);
            self.site.joiner_for(name).ok().map(|(name, _)| Backend::Joiner(name.to_owned()))
        };
        match step.action {
            Create | Destroy | Discard => machine.spec.provider.clone().map(Backend::Provider),
            // The host stays in its joiner's inventory, and is reset over SSH.
            Unjoin if machine.is_rebuilding() => None,
            Join | Unjoin | Upgrade => joiner(),
            Prepare | Maintain | Revert => {
                self.maintenance_of(machine)?.is_upgrade().then(joiner)?
            }
            Record | Import | Adopt | Recover | Announce | Repair | Label | Prove | Uncordon
            | Keep | Restore | Reject | Supersede | Vacate | Retire | Cordon | Drain | Settle
            | Soak | Withdraw | Forget | Release | Select | Finish | Move => None,
        }
    }

    /// The runs that were about the pool as it is now, the newest first.
    pub fn runs_for(&self, pool: &NodePool) -> Vec<&Run> {
        let runs = self.runs.values().map(Arc::as_ref).filter(|run| run.took_up(pool));
        runs.sorted_by_key(|run| std::cmp::Reverse(run.spec.started_at)).collect()
    }

    /// The newest word on the machine in any run's log.
    pub fn last_entry_about(&self, machine: &Machine) -> Option<(&Run, &LogEntry)> {
        let entries = self.runs.values().filter_map(|run| {
            Some((&**run, run.status.log.iter().rfind(|entry| entry.machine == machine.name())?))
        });
        // Names are used again.
        let own =
            entries.filter(|(_, entry)| Some(entry.at) >= machine.metadata.creation_timestamp);
        own.max_by_key(|(_, entry)| entry.at)
    }

    /// Takes the controller's reasons from the pools' statuses, for whoever is not the controller.
    pub fn read_holds(&mut self) {
        let is_in_hand =
            |pool: &str| self.acting_runs().any(|run| run.spec.approval.pools.contains_key(pool));
        let held = self.pools.iter().filter_map(|(name, pool)| {
            let is_current = pool.status.observed_generation == pool.metadata.generation;
            let hold = pool.status.held.as_ref().filter(|_| is_current && !is_in_hand(name))?;
            Some((name.clone(), hold.clone()))
        });
        self.held = held.collect();
    }

    /// Whether the pool's roll is left waiting while machines are replaced by name.
    pub fn replaces_named_only(&self, pool: &str) -> bool {
        let parts = || self.acting_runs().filter_map(|run| run.spec.approval.pools.get(pool));
        self.named_only.contains(pool)
            || (parts().any(|part| part.named_only)
                && parts().all(|part| part.named_only || part.only.is_some()))
    }

    pub fn acting_runs(&self) -> impl Iterator<Item = &Run> {
        self.acting.iter().filter_map(|name| self.runs.get(name)).map(Arc::as_ref)
    }
}
