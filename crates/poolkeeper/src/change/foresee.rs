//! Asks the joiners which playbooks a plan would run, and which of the operator's files it would edit.

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_model::{Action, Finding, FindingKind, Foresight, Prospect, Prospects, Snapshot};
use poolkeeper_planner::{Preview, Report, transition};

use crate::session::Session;

/// A joiner that cannot do its part blocks the pools that need it, before any machine is made.
pub async fn foresee(session: &Session, after: &Snapshot, preview: &mut Preview) -> Foresight {
    let context = poolkeeper_engine::context(after);
    let mut all = Foresight::default();
    for (name, (pools, prospects)) in by_joiner(after, preview) {
        let Some(joiner) = session.site.backends.joiners.get(&name) else { continue };
        match joiner.foresee(&context, &prospects).await {
            Ok(foresight) => all.append(foresight),
            Err(failure) => preview.reports.extend(pools.into_iter().map(|pool| Report {
                finding: Finding::blocker(
                    FindingKind::JoinerUnready,
                    &pool,
                    format!("joiner {name}: {failure}"),
                ),
                pool: Some(pool),
                machine: None,
            })),
        }
    }
    all
}

fn by_joiner(
    snapshot: &Snapshot,
    preview: &Preview,
) -> BTreeMap<String, (BTreeSet<String>, Prospects)> {
    let mut work: BTreeMap<String, (BTreeSet<String>, Prospects)> = BTreeMap::new();
    // Where only room is lacking, the rest is asked all the same, so that every blocker shows at once.
    let stops = preview
        .reports
        .iter()
        .filter(|it| it.finding.is_blocker() && it.finding.kind != FindingKind::Quota);
    let blocked: BTreeSet<&str> = stops.filter_map(|report| report.pool.as_deref()).collect();
    for step in preview.steps.iter().filter(|step| !blocked.contains(step.pool.as_str())) {
        let (pool, machine) = (&snapshot.pools[&step.pool], snapshot.machines.get(&step.machine));
        let dressing =
            preview.relabels.get(&step.machine).and_then(|relabel| relabel.dressing(pool));
        let concerned = match step.action {
            Action::Label => dressing.is_some(),
            action => matches!(action, Action::Join | Action::Unjoin),
        };
        let named = machine.map_or(pool.spec.joiner.as_deref(), |machine| machine.joiner(pool));
        let Some((joiner, _)) = snapshot.site.joiner_for(named).ok().filter(|_| concerned) else {
            continue;
        };
        let (pools, prospects) = work.entry(joiner.to_owned()).or_default();
        pools.insert(step.pool.clone());
        if step.action == Action::Label {
            let new = dressing.filter(|dressing| !prospects.dressings.contains(dressing));
            prospects.dressings.extend(new);
            continue;
        }
        let provider =
            machine.and_then(|it| snapshot.site.providers.get(it.spec.provider.as_ref()?));
        prospects.machines.push(Prospect {
            node: match machine {
                Some(machine) => machine.node_spec(pool),
                None => transition::planned_node(snapshot, pool, &step.machine),
            },
            express: machine.and_then(|machine| machine.status.express),
            joining: step.action == Action::Join,
            is_new: machine.is_none_or(|machine| !machine.status.created),
            host_survives: provider.is_none_or(|view| view.traits.keeps_hosts),
            handle: machine.and_then(|machine| machine.status.handle.clone()),
        });
    }
    work
}
