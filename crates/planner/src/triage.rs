//! Which nodes auto-repair may treat, and when it must keep its hands off.

use poolkeeper_model::{Machine, MachineState, Node, Snapshot};

/// One pool that opts in, and has unready nodes.
#[derive(Debug, PartialEq)]
pub struct Triage {
    pub pool: String,
    /// Without those that someone has cordoned, which may be down on purpose.
    pub unready: Vec<String>,
    /// Why none of them is to be repaired.
    pub halt: Option<String>,
}

/// So many at once have a common cause, such as a network split, which new machines would share.
fn is_outbreak(unready: usize, all: usize) -> bool {
    unready > 1 && unready * 3 > all
}

pub fn triage(snapshot: &Snapshot) -> Vec<Triage> {
    let has_served = |machine: &&Machine| {
        machine.spec.state == MachineState::Active && machine.status.node_uid.is_some()
    };
    let is_unready = |machine: &&Machine| !snapshot.node_of(machine).is_some_and(Node::is_ready);
    let serving = || snapshot.machines.values().map(AsRef::as_ref).filter(has_served);
    let strangers =
        || snapshot.nodes.values().filter(|node| !snapshot.machines.contains_key(&node.name));
    let everywhere = std::cell::LazyCell::new(|| {
        let others = strangers().filter(|node| !node.is_ready()).count();
        (serving().filter(is_unready).count() + others, serving().count() + strangers().count())
    });

    let pools = snapshot.pools.values().filter(|pool| pool.is_auto_repaired());
    let cases = pools.filter_map(|pool| {
        let members = || snapshot.machines_of(pool.name()).filter(has_served);
        let down: Vec<&Machine> = members().filter(is_unready).collect();
        down.first()?;
        let counts = [("pool", (down.len(), members().count())), ("cluster", *everywhere)];
        let outbreak = counts.into_iter().find(|(_, (down, all))| is_outbreak(*down, *all));
        let is_open = |machine: &&&Machine| {
            !machine.is_in_maintenance()
                && snapshot.node_of(machine).is_none_or(|node| !node.unschedulable)
        };
        Some(Triage {
            pool: pool.name().to_owned(),
            unready: down.iter().filter(is_open).map(|machine| machine.name().to_owned()).collect(),
            halt: outbreak.map(|(whole, (down, all))| {
                format!("{down} of the {whole}'s {all} nodes are unready at once")
            }),
        })
    });
    cases.collect()
}

#[cfg(test)]
mod tests {
    use poolkeeper_model::{NodePool, PoolSpec, Readiness};

    use super::*;
    use crate::transition::imported;

    /// A letter for each node: Ready, unready, or cordoned and unready. Only the first pool opts in.
    fn cluster(pools: &[&str]) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (at, nodes) in pools.iter().enumerate() {
            let spec = PoolSpec { auto_repair: at == 0, ..PoolSpec::default() };
            let pool = NodePool::new(format!("p{at}"), spec);
            for (number, state) in nodes.chars().enumerate() {
                let name = format!("p{at}-{number}");
                let node = Node {
                    name: name.clone(),
                    uid: name.clone(),
                    readiness: if state == 'R' { Readiness::Ready } else { Readiness::Unreachable },
                    unschedulable: state == 'c',
                    ..Node::default()
                };
                snapshot.machines.insert(name.clone(), imported(&pool, &node).into());
                snapshot.nodes.insert(name, node.into());
            }
            snapshot.pools.insert(pool.name().to_owned(), pool.into());
        }
        snapshot
    }

    #[test]
    fn many_at_once_in_the_pool_or_the_cluster_halt_all_repair() {
        let halt = |pools: &[&str]| triage(&cluster(pools)).remove(0).halt.unwrap_or_default();
        assert_eq!(halt(&["u"]), "");
        assert_eq!(halt(&["uuRRRR"]), "");
        assert_eq!(halt(&["uuRR", "RRRRRR"]), "2 of the pool's 4 nodes are unready at once");
        assert_eq!(halt(&["uRRR", "uuu"]), "4 of the cluster's 7 nodes are unready at once");
    }

    #[test]
    fn only_open_nodes_of_pools_that_opt_in_are_repaired() {
        assert_eq!(triage(&cluster(&["RR", "uR"])), []);
        assert_eq!(triage(&cluster(&["cuRRRRR"]))[0].unready, ["p0-1"]);
    }
}
