//! Where the server's callers, and its own loops, have a change planned and begun.

use std::cell::RefCell;
use std::collections::HashMap;

use poolkeeper_cluster::{Store, Subject};
use poolkeeper_engine::Engine;
use poolkeeper_model::{Finding, Run, RunSpec};

use crate::change::{self, Intent, Plan};
use crate::error::Result;
use crate::files::site::SiteFile;
use crate::session::Session;

pub struct Desk {
    pub site: SiteFile,
    pub engine: Engine,
    /// The last Event of each pool and loop, so that a standing reason is given once.
    said: RefCell<HashMap<(String, &'static str), String>>,
}

impl Desk {
    pub fn new(site: SiteFile, engine: Engine) -> Self {
        Self { site, engine, said: RefCell::default() }
    }

    pub fn store(&self) -> &Store {
        self.engine.store()
    }

    pub async fn session(&self) -> Result<Session> {
        let store = self.store();
        tokio::try_join!(store.catch_up_pools(), store.catch_up_version())?;
        Ok(Session {
            site: self.site.clone(),
            cluster: store.cluster().clone(),
            snapshot: store.copy(),
        })
    }

    /// Returns once this replica's own listings show the run.
    pub async fn begin(
        &self,
        (session, intent, plan): (&Session, &Intent, &Plan),
        caller: &str,
        command: String,
    ) -> Result<Run> {
        self.engine.remember(&session.snapshot.site);
        let asked =
            |_| RunSpec { command, caller: caller.into(), served: true, ..RunSpec::default() };
        let run = change::begin(session, intent, plan, asked).await?;
        self.store().saw(&run);
        // The watch brings them too, a moment later.
        _ = self.store().catch_up_pools().await;
        Ok(run)
    }

    /// Records a decision as an Event on the pool, and in the log.
    pub async fn announce(
        &self,
        by: &'static str,
        pool: &str,
        decision: Decision,
        message: String,
    ) {
        let (reason, is_warning) = match decision {
            Decision::Acted(reason) => (reason, false),
            Decision::Refrained(reason) => (reason, true),
        };
        let earlier = self.said.borrow_mut().insert((pool.to_owned(), by), message.clone());
        let record = self.store().read(|snapshot| {
            self.said.borrow_mut().retain(|(pool, _), _| snapshot.pools.contains_key(pool));
            snapshot.pools.get(pool).cloned()
        });
        if let Some(record) = record.filter(|_| !is_warning || earlier.as_ref() != Some(&message)) {
            match is_warning {
                true => tracing::warn!(by, pool, reason, "{message}"),
                false => tracing::info!(by, pool, reason, "{message}"),
            }
            self.store()
                .cluster()
                .publish(Subject::of(&*record), is_warning, reason, &message)
                .await;
        }
    }
}

/// Each with its Event's reason.
pub enum Decision {
    Acted(&'static str),
    Refrained(&'static str),
}

pub fn first_blocker(findings: &[Finding]) -> Option<&Finding> {
    findings.iter().find(|finding| finding.is_fault())
}
