//! What the server logs of the engine's doings.

use std::time::Duration;

use poolkeeper_cluster::Store;
use poolkeeper_engine::Standing;
use poolkeeper_model::{Finding, LogEntry, Run, RunPhase, Snapshot};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use crate::approval::first_blocker;

const GATHER: Duration = Duration::from_millis(200);

pub async fn notes(mut notes: mpsc::UnboundedReceiver<LogEntry>) {
    while let Some(note) = notes.recv().await {
        tracing::info!("{}", note.text);
    }
}

pub async fn standing(mut standing: watch::Receiver<Standing>) {
    while standing.changed().await.is_ok() {
        match &*standing.borrow_and_update() {
            Standing::Leading => tracing::info!("leading"),
            Standing::Following(leader) => tracing::info!(leader, "following"),
            Standing::Cut(cause) => tracing::warn!(cause, "not acting"),
        }
    }
}

/// Logs each run as it begins and ends, whoever began it.
pub async fn runs(store: &Store) {
    let all_runs = |snapshot: &Snapshot| snapshot.runs.clone();
    let (mut known, mut changes) = (store.read(all_runs), store.changes());
    while changes.changed().await.is_ok() {
        let runs = store.read(all_runs);
        for (run, Run { spec, status, .. }) in runs.iter().map(|(name, run)| (name, &**run)) {
            let earlier = known.get(run).map(|known| known.status.phase);
            if status.phase != RunPhase::Pending && earlier != Some(status.phase) {
                let cause = first_blocker(&status.findings).map(Finding::in_words);
                let (phase, caller) = (status.phase.to_string(), &spec.caller);
                match cause {
                    Some(cause) => tracing::warn!(run, phase, caller, cause, "{}", spec.command),
                    None => tracing::info!(run, phase, caller, "{}", spec.command),
                }
            }
        }
        known = runs;
        sleep(GATHER).await;
    }
}
