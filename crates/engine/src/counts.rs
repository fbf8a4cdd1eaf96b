//! How many machines each run has made, carried from engine to engine so that its approval never stretches.

use std::sync::Arc;

use itertools::Itertools;
use poolkeeper_cluster::Error;
use poolkeeper_model::Run;

use crate::Engine;

impl Engine {
    /// Takes over how many machines each open run has made under earlier engines.
    pub(crate) fn inherit_counts(&self) {
        self.store().amend(|snapshot| {
            let made = snapshot.machines.values().filter_map(|machine| {
                let run = snapshot.runs.get(machine.spec.created_by.as_ref()?)?;
                run.is_open().then(|| (run.name().to_owned(), machine.spec.pool.clone()))
            });
            let counts = made.counts().into_iter().map(|(key, count)| (key, count as u32));
            let saved = snapshot.runs.values().filter(|run| run.is_open()).flat_map(|run| {
                let made = run.status.made.iter();
                made.map(|(pool, count)| ((run.name().to_owned(), pool.clone()), *count))
            });
            for (key, count) in counts.chain(saved) {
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
            let save = |run: &mut Run| _ = run.status.made.insert(pool.clone(), count);
            self.store().update(&*run, save).await?;
        }
        Ok(())
    }
}
