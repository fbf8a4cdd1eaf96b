//! Holds back steps that are allowed, and are better taken a little later.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use poolkeeper_model::{Action, Backend, Batching, Snapshot, Step};

/// Each drain holds watches open, and more at once would only queue behind the same budgets.
const DRAINS_PER_POOL: usize = 25;
/// Each is a login and a download.
const PREPARED_AT_ONCE: usize = 64;

/// Whatever is held back has a step in flight to wait for, so a run never stalls here.
pub(crate) fn pace(snapshot: &Snapshot, admitted: &mut Vec<(Step, String)>) {
    let pools_with = |action: Action| -> HashSet<String> {
        let going = admitted.iter().map(|(step, _)| step).chain(snapshot.busy.values());
        going.filter(|step| step.action == action).map(|step| step.pool.clone()).collect()
    };
    let (cordoning, creating) = (pools_with(Action::Cordon), pools_with(Action::Create));
    let (recovering, leaving) = (pools_with(Action::Recover), pools_with(Action::Unjoin));
    let exclusive = |step: &Step| {
        let site = &snapshot.site;
        let backend = snapshot.backend_of(step)?;
        let batching = match &backend {
            Backend::Provider(name) => site.providers.get(name)?.traits.batching,
            Backend::Joiner(name) => site.joiners.get(name)?.batching,
        };
        (batching == Batching::Exclusive).then_some(backend)
    };
    let occupied: HashSet<Backend> = snapshot.busy.values().filter_map(exclusive).collect();
    let mut starting: HashMap<Backend, Action> = HashMap::new();
    let draining = snapshot.busy.values().filter(|step| step.action == Action::Drain);
    let mut drains = draining.counts_by(|step| step.pool.clone());
    let mut preparing =
        snapshot.busy.values().filter(|step| step.action == Action::Prepare).count();

    admitted.retain(|(step, _)| match exclusive(step) {
        // One long run for the whole batch, not one for each machine as it comes.
        Some(_) if step.action == Action::Join && creating.contains(&step.pool) => false,
        Some(_) if step.action == Action::Create && recovering.contains(&step.pool) => false,
        Some(_) if step.action == Action::Destroy && leaving.contains(&step.pool) => false,
        Some(backend) => {
            !occupied.contains(&backend)
                && *starting.entry(backend).or_insert(step.action) == step.action
        }
        None if step.action == Action::Drain => {
            let going = drains.entry(step.pool.clone()).or_default();
            *going += 1;
            // Cordon all that will go before draining any, so that no pod has to move twice.
            *going <= DRAINS_PER_POOL && !cordoning.contains(&step.pool)
        }
        None if step.action == Action::Prepare => {
            preparing += 1;
            preparing <= PREPARED_AT_ONCE
        }
        None => true,
    });
}
