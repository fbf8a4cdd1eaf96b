//! How many machines each run has made, carried from engine to engine so that its approval never stretches.

use std::collections::BTreeMap;
use std::sync::Arc;

use poolkeeper_cluster::Error;
use poolkeeper_model::Run;

use crate::Engine;

impl Engine {
    /// Takes over how many machines each open run has made under earlier engines.
    pub(crate) fn inherit_counts(&self) {
        self.store().amend(|snapshot| {
            let mut counts: BTreeMap<(String, String), u32> = BTreeMap::new();
            for spec in snapshot.machines.values().map(|machine| &machine.spec) {
                let run = spec.created_by.as_ref().and_then(|run| snapshot.runs.get(run));
                if let Some(run) = run.filter(|run| run.is_open()) {
                    *counts.entry((run.name().to_owned(), spec.pool.clone())).or_default() += 1;
                }
            }
            let saved = snapshot.runs.values().filter(|run| run.is_open()).flat_map(|run| {
                run.status
                    .made
                    .iter()
                    .map(|(pool, count)| ((run.name().to_owned(), pool.clone()), *count))
            });
            for (key, count) in counts.into_iter().chain(saved) {
                let known = snapshot.made.entry(key).or_default();
                *known = count.max(*known);
            }
        });
    }

    pub(crate) async fn save_counts(&self) -> Result<(), Error> {
        let unsaved: Vec<(Arc<Run>, String, u32)> = self.store().read(|snapshot| {
            let unsaved = snapshot.made.iter().filter_map(|((run, pool), count)| {
                let run =
                    snapshot.runs.get(run).filter(|run| run.status.made.get(pool) < Some(count))?;
                Some((run.clone(), pool.clone(), *count))
            });
            unsaved.collect()
        });
        for (run, pool, count) in unsaved {
            self.store()
                .update(&*run, |run| _ = run.status.made.insert(pool.clone(), count))
                .await?;
        }
        Ok(())
    }
}
