use std::sync::Arc;

use poolkeeper_model::{
    Amount, JoinerTraits, Meta, NodePool, ProviderView, Readiness, Rollout, Version,
};

use super::*;

const OLD: Version = Version::new(1, 33, 0);
const NEW: Version = Version::new(1, 34, 0);

/// A pool of twelve that poolkeeper has made, and that now asks for a newer version.
fn outdated_pool(rollout: Rollout) -> Snapshot {
    let mut snapshot = Snapshot::default();
    snapshot.cluster.version = NEW;
    snapshot.site.providers.insert("cloud".into(), ProviderView::default());
    snapshot.site.joiners.insert("kubeadm".into(), JoinerTraits::default());
    let mut pool = NodePool { metadata: Meta::named("web"), ..NodePool::default() };
    (pool.spec.size, pool.spec.version) = (Some(12), Some(OLD));
    snapshot.pools.insert("web".into(), pool.clone().into());

    let mut world = World { snapshot, preview: Preview::default(), surging: [].into() };
    while let steps @ [_, ..] = crate::plan(&world.snapshot).steps.as_slice() {
        steps.iter().for_each(|step| world.take(step.clone()));
    }
    (pool.spec.version, pool.spec.rollout) = (Some(NEW), rollout);
    world.snapshot.pools.insert("web".into(), pool.into());
    world.snapshot
}

#[test]
fn a_roll_played_all_at_once_has_the_same_plan_as_one_played_in_turn() {
    let nodes = |count| Some(Amount::Nodes(count));
    let rollouts = [
        Rollout::default(),
        Rollout { drain_batch: nodes(1), ..Rollout::default() },
        Rollout { strategy: Some(Strategy::Surge), ..Rollout::default() },
        Rollout { max_surge: nodes(3), max_unavailable: nodes(2), ..Rollout::default() },
        Rollout { max_surge: nodes(0), ..Rollout::default() },
    ];
    for (rollout, has_dead_node) in
        rollouts.iter().flat_map(|rollout| [(rollout, false), (rollout, true)])
    {
        let mut snapshot = outdated_pool(rollout.clone());
        if has_dead_node {
            Arc::make_mut(snapshot.nodes.get_mut("web-05").unwrap()).readiness =
                Readiness::Unreachable;
        }
        let [at_once, in_turn] =
            [0, usize::MAX].map(|most| simulate(&snapshot, &Scope::Everything, true, most));
        let destroyed = in_turn.steps.iter().filter(|step| step.action == Action::Destroy);
        assert_eq!(destroyed.count(), 12, "{rollout:?}");
        assert_eq!(at_once.steps, in_turn.steps, "{rollout:?}");
        assert_eq!(at_once.approval, in_turn.approval, "{rollout:?}");
        assert_eq!(at_once.findings(), in_turn.findings(), "{rollout:?}");
        let room = |preview: &Preview| preview.orders["cloud"]["web"].orders.create.len();
        assert_eq!(room(&at_once), room(&in_turn), "{rollout:?}");
    }
}

#[test]
fn a_node_that_has_yet_to_be_recorded_is_given_only_advice_that_needs_no_record() {
    let advice = |harm: fn(&mut poolkeeper_model::Node)| {
        let mut snapshot = outdated_pool(Rollout::default());
        snapshot.machines.remove("web-05");
        let node = Arc::make_mut(snapshot.nodes.get_mut("web-05").unwrap());
        node.version = Some(NEW);
        harm(node);
        let findings = preview(&snapshot, &Scope::Everything).findings();
        findings.into_iter().find(Finding::is_blocker).unwrap().message
    };
    assert!(advice(|node| node.unschedulable = true).ends_with("; run `kubectl uncordon web-05`"));
    let dead = advice(|node| node.readiness = Readiness::Unreachable);
    assert!(dead.ends_with("run `kubectl delete node web-05`"), "{dead}");
}
