//! Each run's log: shown at once to a local attendant, and written to its record in batches.

use std::collections::HashMap;

use parking_lot::Mutex;
use poolkeeper_cluster::{Error, Store};
use poolkeeper_model::{LogEntry, Run, Stage, Step};
use tokio::sync::mpsc::UnboundedSender;

/// With these bounds a Run stays far below the size that etcd takes.
const ENTRIES_KEPT: usize = 400;
const LONGEST_TEXT: usize = 1500;

pub(crate) struct Journal {
    store: Store,
    logs: Mutex<HashMap<String, Log>>,
}

#[derive(Default)]
struct Log {
    last_number: u64,
    unwritten: Vec<LogEntry>,
    listener: Option<UnboundedSender<LogEntry>>,
}

impl Log {
    fn show(&mut self, entry: &LogEntry) {
        self.last_number = self.last_number.max(entry.number);
        if let Some(listener) = &self.listener {
            _ = listener.send(entry.clone());
        }
    }
}

impl Journal {
    pub fn new(store: Store) -> Self {
        Self { store, logs: Mutex::default() }
    }

    pub fn listen(&self, run: &str, listener: Option<UnboundedSender<LogEntry>>) {
        self.logs.lock().entry(run.to_owned()).or_default().listener = listener;
    }

    /// Takes in what another engine has written.
    pub fn catch_up(&self, run: &Run) {
        let mut logs = self.logs.lock();
        let log = logs.entry(run.name().to_owned()).or_default();
        let known = log.last_number;
        for entry in run.status.log.iter().filter(|entry| entry.number > known) {
            log.show(entry);
        }
    }

    pub fn note(&self, run: &str, step: &Step, stage: Stage, text: &str) {
        let text = text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned();
        let mut logs = self.logs.lock();
        let log = logs.entry(run.to_owned()).or_default();
        let (number, at) = (log.last_number + 1, self.store.cluster().now());
        let (machine, action) = (step.machine.clone(), Some(step.action));
        let entry = LogEntry { number, at, machine, action, stage, text };
        log.show(&entry);
        log.unwritten.push(entry);
    }

    /// Tells the local attendant something that is no part of the run's log.
    pub fn tell(&self, run: &str, text: String) {
        let entry = LogEntry { at: self.store.cluster().now(), text, ..LogEntry::default() };
        self.logs.lock().entry(run.to_owned()).or_default().show(&entry);
    }

    /// Lets go of the logs that are all written, and that nobody here listens to.
    pub fn forget(&self) {
        self.logs.lock().retain(|_, log| log.listener.is_some() || !log.unwritten.is_empty());
    }

    pub async fn flush(&self) -> Result<(), Error> {
        let unwritten: Vec<(String, Vec<LogEntry>)> = (self.logs.lock().iter())
            .filter(|(_, log)| !log.unwritten.is_empty())
            .map(|(run, log)| (run.clone(), log.unwritten.clone()))
            .collect();
        for (name, entries) in unwritten {
            if let Some(run) = self.store.read(|snapshot| snapshot.runs.get(&name).cloned()) {
                self.store.update(&*run, |run| append(&mut run.status.log, &entries)).await?;
            }
            let last = entries.last().map_or(0, |entry| entry.number);
            self.logs.lock().entry(name).or_default().unwritten.retain(|entry| entry.number > last);
        }
        Ok(())
    }
}

fn append(log: &mut Vec<LogEntry>, entries: &[LogEntry]) {
    let written = log.last().map_or(0, |entry| entry.number);
    log.extend(entries.iter().filter(|entry| entry.number > written).cloned());
    log.drain(..log.len().saturating_sub(ENTRIES_KEPT));
}
