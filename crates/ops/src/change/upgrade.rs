//! The intent of an upgrade: the versions that each host goes through.

use std::collections::BTreeSet;

use itertools::Itertools;
use poolkeeper_engine::{context, host_of};
use poolkeeper_model::{
    Amount, Finding, FindingKind, Lifecycle, Machine, Maintenance, Node, NodePool, Role, Snapshot,
    Version, names,
};
use poolkeeper_planner::{Roll, Scope};
use schemars::JsonSchema;
use serde::Deserialize;

use super::maintain::check_idle;
use crate::{Error, Intent, Result, Session, pools};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Upgrade {
    pub version: Version,
    /// The releases of the minor versions in between. The default is the newest of each.
    #[serde(default)]
    pub via: Vec<Version>,
    #[serde(default)]
    pub control_plane_only: bool,
    /// With none named, all.
    #[serde(default)]
    pub pools: Vec<String>,
    /// How many nodes of a pool may be out at once. The default is the pool's, or else one.
    pub max_unavailable: Option<Amount>,
}

/// The way of the control plane as a whole.
struct Route {
    /// That of its oldest host.
    from: Version,
    through: Vec<Version>,
}

impl Route {
    /// A kubelet moves only when it would otherwise be left too far behind, and at the end.
    fn stops(&self, mut kubelet: Version, target: Version) -> Vec<Version> {
        let mut stops = Vec::new();
        for (reached, next) in [self.from].iter().chain(&self.through).tuple_windows() {
            if kubelet.minor + 3 < next.minor {
                kubelet = *reached;
                stops.push(kubelet);
            }
        }
        stops.extend((kubelet != target).then_some(target));
        stops
    }
}

impl Upgrade {
    pub(super) async fn intent(&self, session: &Session) -> Result<Intent> {
        let (snapshot, target) = (&session.snapshot, self.version);
        super::maintain::check_pace(self.max_unavailable.as_ref())?;
        let pools = self.chosen_pools(session)?;
        let reported = session.cluster.control_plane_versions().await?;
        let running = |node: &str| reported.get(node).copied().unwrap_or(snapshot.cluster.version);
        let hosts = snapshot.nodes.values().map(AsRef::as_ref);
        let hosts = hosts.filter(|node| node.role() == Role::ControlPlane).collect_vec();
        let versions =
            hosts.iter().map(|node| running(&node.name)).chain([snapshot.cluster.version]);
        let versions = versions.sorted().collect_vec();

        let takes_control_plane =
            self.pools.is_empty() || pools.iter().any(|pool| pool.spec.role == Role::ControlPlane);
        let mut route = Route { from: versions[0], through: Vec::new() };
        if takes_control_plane {
            route.through = self.route(session, &hosts, &pools, &versions).await?;
        } else {
            target.check_skew(route.from).map_err(Error::invalid)?;
        }

        let names = pools.iter().map(|pool| pool.name().to_owned()).collect();
        let mut intent =
            Intent { maintains: true, is_whole: true, ..Intent::new(Scope::Pools(names)) };
        let with_data = pools_with_data(session, &pools).await?;
        for pool in pools {
            let kubelet_of = |machine: &Machine| {
                let running = snapshot.node_of(machine).and_then(|node| node.version);
                running.unwrap_or(machine.spec.revision.version)
            };
            // A roll comes only at the end, which is too late for a kubelet that has to move on the way.
            let has_stops = |machine| route.stops(kubelet_of(machine), target).len() > 1;
            let stays =
                with_data.contains(pool.name()) || snapshot.machines_of(pool.name()).any(has_stops);
            let (in_place, rolled): (Vec<_>, Vec<_>) = (snapshot.machines_of(pool.name()))
                .filter(|machine| !machine.is_going() && machine.status.has_begun_join())
                .partition(|own| stays || is_irreplaceable(snapshot, own));
            for machine in in_place {
                let is_ahead = |version: &Version| {
                    pool.spec.role == Role::ControlPlane && *version > running(machine.name())
                };
                let asked = Maintenance {
                    control_plane: route.through.iter().copied().filter(is_ahead).collect(),
                    kubelet: route.stops(kubelet_of(machine), target),
                    max_unavailable: self.max_unavailable.clone(),
                    ..Maintenance::default()
                };
                intent.maintained.extend(in_place_of_earlier(snapshot, machine, asked, target)?);
            }
            let mut pool = match rolled.is_empty() {
                true => pool.without_rejected(),
                false => pools::replaceable(snapshot, &pool.without_rejected())?,
            };
            if pool.spec.version != Some(target) {
                check_no_roll(snapshot, pool.name())?;
            }
            (pool.spec.version, pool.spec.roll.paused) = (Some(target), false);
            intent.pools.push(pool);
        }
        intent.findings.extend(left_out(snapshot, target).filter(|_| self.pools.is_empty()));
        Ok(intent)
    }

    fn chosen_pools<'a>(&self, session: &'a Session) -> Result<Vec<&'a NodePool>> {
        if session.snapshot.pools.is_empty() {
            return Err(Error::invalid(
                "the cluster has no pools yet; start with: poolkeeper import",
            ));
        } else if !self.pools.is_empty() {
            let named = self.pools.iter().unique().map(|name| session.pool(name));
            return named
                .map(|pool| pool.and_then(|pool| pools::check_active(pool).map(|()| pool)))
                .collect();
        }
        let is_chosen = |pool: &&NodePool| {
            pool.spec.lifecycle == Lifecycle::Active
                && (pool.spec.role.holds_quorum() || !self.control_plane_only)
        };
        Ok(session.snapshot.pools.values().map(AsRef::as_ref).filter(is_chosen).collect())
    }

    /// A minor version at a time. `running` are the hosts' versions, the oldest first.
    async fn route(
        &self,
        session: &Session,
        hosts: &[&Node],
        pools: &[&NodePool],
        running: &[Version],
    ) -> Result<Vec<Version>> {
        let (target, oldest, newest) = (self.version, running[0], running[running.len() - 1]);
        if target < newest {
            return Err(Error::invalid(format!(
                "the control plane is at {newest}, and cannot go back to {target}; to take a pool's \
                 kubelets back, run: poolkeeper pool roll NAME --version {target} --strategy in-place"
            )));
        } else if target.major != oldest.major {
            return Err(Error::invalid(format!(
                "there is no Kubernetes {target}; the cluster is at {oldest}"
            )));
        }
        let between = oldest.minor + 1..target.minor;
        if let Some(stray) =
            self.via.iter().find(|own| own.major != target.major || !between.contains(&own.minor))
        {
            return Err(Error::invalid(format!(
                "{stray} is of no minor version between {oldest} and {target}; leave it out"
            )));
        } else if target == oldest {
            return Ok(Vec::new());
        }
        let mut first = None;
        for node in hosts {
            let (machine, pool) = session.machine(&node.name)?;
            if pools.iter().all(|chosen| chosen.name() != pool.name()) {
                return Err(Error::invalid(format!(
                    "the control plane is upgraded as a whole; name the pool {} too",
                    pool.name()
                )));
            }
            first.get_or_insert((machine, *node));
        }
        let (machine, node) = first.ok_or_else(|| {
            Error::blocked("no Node runs the control plane; upgrade it the way it was installed")
        })?;

        let mut route = Vec::new();
        for minor in between {
            let (wanted, is_of_it) =
                (Version { minor, patch: 0, ..target }, |own: &&Version| own.minor == minor);
            let chosen = match self.via.iter().find(is_of_it) {
                Some(named) => *named,
                None => {
                    let on = host_of(&session.site.backends.hosts(&session.snapshot).await, node)?;
                    let context = context(&session.snapshot);
                    let latest =
                        session.upgrader(machine)?.latest_patch(&context, &on, wanted).await;
                    latest.map_err(|failure| {
                        Error::invalid(format!(
                            "the way to {target} leads through 1.{minor}, and no release of that was \
                             found: {failure}; check the version, or name the releases to go via"
                        ))
                    })?
                }
            };
            route.push(running.iter().filter(is_of_it).fold(chosen, |most, own| most.max(*own)));
        }
        route.push(target);
        Ok(route)
    }
}

/// An upgrade to the same version that has begun goes on as it is.
pub(super) fn in_place_of_earlier(
    snapshot: &Snapshot,
    machine: &Machine,
    asked: Maintenance,
    target: Version,
) -> Result<Option<(String, Option<Maintenance>)>> {
    let name = machine.name();
    match &machine.spec.maintenance {
        Some(earlier) if !earlier.is_upgrade() => Err(Error::invalid(format!(
            "{name} has maintenance left to do; finish that with `poolkeeper apply`, or drop it with \
             `poolkeeper pool maintain {} --cancel`",
            machine.spec.pool
        ))),
        Some(earlier)
            if earlier.kubelet.last().or(earlier.control_plane.last()) == Some(&target) =>
        {
            Ok(None)
        }
        Some(_) => {
            check_idle(snapshot, &machine.spec.pool)?;
            // Its Node may not show yet which kubelet its host has.
            let is_unsure = machine.is_in_maintenance() && asked.kubelet.is_empty();
            let asked =
                if is_unsure { Maintenance { kubelet: vec![target], ..asked } } else { asked };
            Ok(Some((name.to_owned(), asked.is_upgrade().then_some(asked))))
        }
        None => Ok(asked.is_upgrade().then(|| (name.to_owned(), Some(asked)))),
    }
}

/// Takes the pool's kubelets to the version that it asks for, on the machines that it has.
pub(super) fn kubelets_to(
    snapshot: &Snapshot,
    pool: &NodePool,
) -> Result<Vec<(String, Option<Maintenance>)>> {
    let Some(target) = pool.spec.version else { return Ok(Vec::new()) };
    let staying = snapshot.machines_of(pool.name()).filter(|machine| !machine.is_going());
    let edit = |machine: &Machine| {
        let running = snapshot.node_of(machine)?.version;
        let asked = (running != Some(target)).then(|| Maintenance::of_kubelet(target));
        in_place_of_earlier(snapshot, machine, asked.unwrap_or_default(), target).transpose()
    };
    staying.filter(|machine| !pool.needs_new_machine(machine)).filter_map(edit).collect()
}

/// Whether a new machine could not simply take its place.
fn is_irreplaceable(snapshot: &Snapshot, machine: &Machine) -> bool {
    let provider =
        machine.spec.provider.as_ref().and_then(|name| snapshot.site.providers.get(name));
    machine.spec.role.holds_quorum()
        || machine.is_imported()
        || provider.is_some_and(|view| view.traits.keeps_hosts)
        || snapshot.pools[&machine.spec.pool].spec.rollout.is_in_place()
}

/// Those whose machines hold data that a roll would lose.
async fn pools_with_data(session: &Session, pools: &[&NodePool]) -> Result<BTreeSet<String>> {
    let snapshot = &session.snapshot;
    let machines = pools.iter().flat_map(|pool| snapshot.machines_of(pool.name()));
    let nodes: BTreeSet<&str> =
        machines.filter(|own| !is_irreplaceable(snapshot, own)).map(Machine::name).collect();
    if nodes.is_empty() {
        return Ok(BTreeSet::new());
    }
    let stored = session.cluster.workloads(snapshot, &nodes).await?.stored;
    Ok(stored
        .iter()
        .filter_map(|own| Some(snapshot.machines.get(&own.node)?.spec.pool.clone()))
        .collect())
}

fn check_no_roll(snapshot: &Snapshot, name: &str) -> Result<()> {
    match Roll::in_pool(snapshot, &snapshot.pools[name]) {
        None => Ok(()),
        Some(_) => Err(Error::blocked(format!(
            "the pool {name} is being rolled; first finish that with `poolkeeper pool roll {name}`, or \
             undo it with `poolkeeper pool rollback {name}`"
        ))),
    }
}

fn left_out(snapshot: &Snapshot, target: Version) -> Option<Finding> {
    let unrecorded =
        snapshot.nodes.values().filter(|node| !snapshot.machines.contains_key(&node.name));
    let names =
        unrecorded.filter(|node| node.version != Some(target)).map(|node| &node.name).collect_vec();
    let text =
        "it is in no pool, and keeps its version; to bring it in, first run: poolkeeper import";
    (!names.is_empty())
        .then(|| Finding::warning(FindingKind::Outdated, names::some_of(&names, 3), text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_is_drained_as_seldom_as_the_skew_allows() {
        let at = |minor| Version::new(1, minor, 3);
        let stops = |kubelet, from: u32, to| {
            let route = Route { from: at(from), through: (from + 1..=to).map(at).collect() };
            Vec::from_iter(route.stops(at(kubelet), at(to)).iter().map(|stop| stop.minor))
        };
        assert_eq!(stops(31, 31, 34), [34]);
        assert_eq!(stops(30, 30, 34), [33, 34]);
        assert_eq!(stops(30, 33, 34), [33, 34]);
        assert_eq!(stops(27, 28, 35), [30, 33, 35]);
        assert_eq!(stops(34, 34, 34), [0; 0]);
    }
}
