//! The engine, running for good.

use std::time::Duration;

use poolkeeper_cluster::{ATTEND_EVERY, Error, Taken, is_attended, process};
use poolkeeper_model::{Interval, LogEntry, Process, Run, RunPhase, Site};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Engine;
use crate::attend::PARTING_TIMEOUT;
use crate::lead::{Leader, Term};

const ASK_FOR_LEASE_EVERY: Duration = Duration::from_secs(1);
/// Two such waits are over before a deputy's place expires.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// For the steps in flight. With the parting, it is within the 30 s that a pod is given.
const STOP_GRACE: Duration = Duration::from_secs(20);
/// Two missed beats, and well before the run would count as abandoned.
const ADOPT_AFTER: Interval = Interval::seconds(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Leading,
    /// With the Lease's holder.
    Following(String),
    /// With what keeps it from the Lease.
    Cut(String),
}

impl Engine {
    /// Acts for every run while the Lease is ours, and keeps served runs attended in any case. Runs
    /// that are open at the stop stay open, for another replica or the next start.
    ///
    /// `deciding` is true in one replica at most: the holder, or the deputy of a command that holds it.
    pub async fn serve(
        self,
        standing: watch::Sender<Standing>,
        deciding: watch::Sender<bool>,
        log: mpsc::UnboundedSender<LogEntry>,
        stop: CancellationToken,
    ) {
        self.0.journal.listen("", Some(log));
        let mut leader = Leader::new(self.clone(), Term::Until(stop.clone()));
        let out_of_time = async {
            stop.cancelled().await;
            sleep(STOP_GRACE).await;
        };
        tokio::select! {
            () = self.lead_when_free(&mut leader, &standing, &deciding, &stop) => {}
            () = self.attend_served_runs() => {}
            () = out_of_time => {}
        }
        let parting = async {
            leader.stand_down().await;
            self.0.lease.release().await;
        };
        _ = timeout(PARTING_TIMEOUT, parting).await;
        self.0.journal.listen("", None);
    }

    /// Keeps the listings that a plan was made from, so that its run need not wait for new ones.
    pub fn remember(&self, planned_on: &Site) {
        self.store().amend(|snapshot| {
            for (name, view) in &mut snapshot.site.providers {
                let heard =
                    planned_on.providers.get(name).filter(|planned| planned.answer().is_some());
                // With steps in flight, the engine's own knows of what they have destroyed.
                if let Some(heard) = heard.filter(|_| snapshot.acting.is_empty()) {
                    view.observed.clone_from(&heard.observed);
                }
            }
        });
    }

    async fn lead_when_free(
        &self,
        leader: &mut Leader,
        standing: &watch::Sender<Standing>,
        deciding: &watch::Sender<bool>,
        stop: &CancellationToken,
    ) {
        let report = |now: Standing, decides: bool| {
            deciding.send_if_modified(|old| std::mem::replace(old, decides) != decides);
            standing.send_if_modified(|old| std::mem::replace(old, now.clone()) != now);
        };
        while let Some(taken) = stop.run_until_cancelled(self.ask_for_lease()).await {
            match taken {
                Ok((Taken::ByUs, _)) => {
                    // Earlier listings know nothing of what the last holder has made and destroyed.
                    self.store().amend(|snapshot| {
                        snapshot.site.providers.values_mut().for_each(|view| view.observed = None);
                    });
                    report(Standing::Leading, true);
                    let cause = tokio::select! {
                        biased;
                        () = self.0.lease.keep() => "lost the Lease".into(),
                        led = leader.lead() => match led {
                            Ok(()) => return,
                            Err(error) => error.to_string(),
                        },
                    };
                    report(Standing::Cut(cause), false);
                    leader.abandon().await;
                    // Whatever stops this engine may not stop another.
                    self.0.lease.release().await;
                    stop.run_until_cancelled(sleep(ASK_FOR_LEASE_EVERY * 2)).await;
                }
                Ok((Taken::ByOther(holder), is_deputy)) => {
                    report(Standing::Following(holder), is_deputy)
                }
                Err(error) => report(Standing::Cut(error.to_string()), false),
            }
            stop.run_until_cancelled(sleep(ASK_FOR_LEASE_EVERY)).await;
        }
    }

    async fn ask_for_lease(&self) -> Result<(Taken, bool), Error> {
        // `uninstall` holds it too, has no run, and must be left alone.
        let has_run = |command: &Process| {
            self.store().read(|snapshot| {
                snapshot.runs.values().any(|run| run.status.attendant.as_ref() == Some(command))
            })
        };
        let answer = timeout(ANSWER_WITHIN, self.0.lease.take_or_deputize(has_run)).await;
        answer.map_err(|_| self.cluster().unreachable("no answer".into())).flatten()
    }

    async fn attend_served_runs(&self) {
        let this = process::this();
        loop {
            let due: Vec<String> = self.store().read(|snapshot| {
                let is_due = |run: &Run| {
                    let is_ours = run.status.attendant.as_ref() == Some(&this);
                    let pause = if is_ours { Interval(ATTEND_EVERY) } else { ADOPT_AFTER };
                    run.status.attended_at.is_none_or(|at| pause.after(at) <= snapshot.now)
                        || !is_attended(run, snapshot.now)
                };
                let runs = snapshot.runs.values();
                let served =
                    runs.filter(|run| run.spec.served && run.status.phase == RunPhase::Running);
                served.filter(|run| is_due(run)).map(|run| run.name().to_owned()).collect()
            });
            for name in due {
                // A beat that fails is due again at the next look.
                if let Ok(Ok(run)) = timeout(ATTEND_EVERY, self.cluster().attend_run(&name)).await {
                    self.store().saw(&run);
                }
            }
            sleep(ASK_FOR_LEASE_EVERY).await;
        }
    }
}
