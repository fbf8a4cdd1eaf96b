//! Carrying out one step: record that it begins, do it, and record how it went.

mod accepted;
mod adopt;
mod grow;
mod mend;
mod narrate;
mod node;
mod pointers;
mod prove;
mod quorum;
mod roll;
mod shrink;
mod turn;
mod withdraw;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use poolkeeper_cluster::{Error, Subject, random_text};
use poolkeeper_model::{
    Action, Checkpoint, ClusterInfo, Context, Failure, Instance, Machine, Node, NodePool, Presence,
    Reporter, Run, Snapshot, Stage, Step, Work,
};
use poolkeeper_planner::can_be_dropped;
use poolkeeper_planner::transition::{self, Outcome};
use tokio_util::sync::CancellationToken;

pub(crate) use self::accepted::Grounds;
pub(crate) use self::narrate::Milestones;
pub use self::narrate::is_routine;
use self::turn::Turn;
pub(crate) use self::turn::Turns;
use crate::Engine;
use crate::batch::Booking;

/// How long a step that could not write keeps its machine, so that the loop does not spin.
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(50);
const PAUSE_AFTER_OUTAGE: Duration = Duration::from_secs(1);

pub(crate) struct Task {
    engine: Engine,
    cluster: ClusterInfo,
    step: Step,
    run: Arc<Run>,
    pool: Arc<NodePool>,
    pub grounds: Grounds,
    /// Kept until the step has recorded how it went, so that the next in turn sees that.
    turn: Mutex<Option<Turn>>,
    /// The record that the step was planned and checked on, and then the newest that we wrote.
    machine: Mutex<Arc<Machine>>,
    last_progress: Mutex<String>,
}

pub(crate) enum Ended {
    /// Well or badly: the record says which.
    Recorded,
    Destroyed {
        provider: String,
        id: String,
    },
    /// The record could not be written, and trying again will not help.
    Unrecordable(Error),
}

impl Task {
    pub fn new(engine: &Engine, snapshot: &Snapshot, step: &Step, run: &str) -> Option<Arc<Self>> {
        let (pool, name) = (snapshot.pools.get(&step.pool)?, &step.machine);
        let machine = match step.action {
            Action::Record => {
                transition::recorded(snapshot, pool, name, &random_text(24), run).into()
            }
            Action::Import => transition::imported(pool, snapshot.nodes.get(name)?).into(),
            _ => snapshot.machines.get(name)?.clone(),
        };
        Some(Arc::new(Self {
            engine: engine.clone(),
            cluster: snapshot.cluster.clone(),
            step: step.clone(),
            run: snapshot.runs.get(run)?.clone(),
            pool: pool.clone(),
            grounds: Grounds::of(snapshot, name),
            turn: Mutex::default(),
            machine: Mutex::new(machine),
            last_progress: Mutex::default(),
        }))
    }

    pub async fn run(self: Arc<Self>, booking: Booking, stop: CancellationToken) -> Ended {
        let error = match self.carry_out(booking, stop).await {
            Ok(ended) => return ended,
            Err(error) if !error.is_transient() => return Ended::Unrecordable(error),
            Err(error) => error,
        };
        tokio::time::sleep(if error.is_conflict() {
            PAUSE_AFTER_CONFLICT
        } else {
            PAUSE_AFTER_OUTAGE
        })
        .await;
        Ended::Recorded
    }

    async fn carry_out(
        self: &Arc<Self>,
        booking: Booking,
        stop: CancellationToken,
    ) -> Result<Ended, Error> {
        let (action, before) = (self.step.action, self.machine());
        match action {
            Action::Record | Action::Import => return self.write_new_record().await,
            _ if action == Action::Recover || action.is_choice() => {
                self.commit(|m| transition::succeed(m, &self.step, &Outcome::Done, self.now()))
                    .await?;
                self.announce(&Outcome::Done).await;
                return Ok(Ended::Recorded);
            }
            _ if transition::is_recorded_first(action, &before, self.node().as_deref()) => {
                let (run, owner) =
                    (self.run.name().to_owned(), self.engine.0.lease.identity().to_owned());
                let work = Work { action, run, owner, since: self.now() };
                self.commit(|machine| transition::begin(machine, &self.pool, work)).await?;
                narrate::beginning(action).inspect(|text| self.progress(text));
            }
            _ => {}
        }

        let result = tokio::select! {
            result = self.perform(booking, &before) => result,
            // Only these can be dropped half-way with nothing left in doubt.
            () = stop.cancelled(), if can_be_dropped(&self.step, &before) => {
                self.remove_probes().await?;
                if action == Action::Drain {
                    self.end_surges().await?;
                }
                self.amend(|machine| machine.status.work = None).await?;
                return Ok(Ended::Recorded);
            }
        };
        match result {
            Ok(outcome) => self.record_success(&outcome).await,
            Err(failure) => self.record_failure(failure).await,
        }
    }

    async fn perform(
        self: &Arc<Self>,
        booking: Booking,
        before: &Machine,
    ) -> Result<Outcome, Failure> {
        let done = |()| Outcome::Done;
        match (self.step.action, booking) {
            (_, Booking::Create(seat)) => self.create(seat).await,
            (_, Booking::Join(seat)) => {
                self.or_fall_back(self.join(seat, before.status.join_begun).await).await.map(done)
            }
            (_, Booking::Leave(seat)) => {
                self.unjoin(seat, !before.status.unjoin_begun).await.map(done)
            }
            (Action::Discard, Booking::Destroy(seat)) => self.discard(seat).await.map(done),
            (_, Booking::Destroy(seat)) => self.destroy(seat).await.map(done),
            (Action::Announce, _) => self.announce_host().await.map(done),
            (Action::Mend, _) => self.mend(before.status.work.is_some()).await,
            (Action::Withdraw, _) => self.withdraw().await.map(done),
            (Action::Adopt, _) => self.adopt().await,
            (Action::Prove, _) => self.or_fall_back(self.prove().await).await,
            (Action::Label, _) => self.label().await.map(Outcome::Relabelled),
            (Action::Cordon, _) => self.cordon().await.map(done),
            (Action::Uncordon, _) => self.uncordon().await.map(done),
            (Action::Drain, _) => self.drain().await.map(done),
            (Action::Settle, _) => self.settle().await.map(done),
            (Action::Soak, _) => self.soak().await.map(done),
            (Action::Reject, _) => self.reject().await.map(done),
            (Action::Forget, _) => self.forget().await.map(done),
            (Action::Release, _) => self.release().await.map(done),
            _ => Err(Failure::refused("its provider or joiner is not in the site file")),
        }
    }

    async fn write_new_record(&self) -> Result<Ended, Error> {
        let (store, mut machine) = (self.engine.store(), Machine::clone(&self.machine()));
        // The watch may still show a Node that another engine has just removed.
        if machine.spec.external && self.live_node().await?.is_none() {
            return Err(Error::Changed(format!("the Node {}", machine.name())));
        }
        machine.status.phase = machine.phase(self.node().as_deref()).to_string();
        store.saw(&store.cluster().create(&machine).await?);
        if self.step.action == Action::Record {
            let key = (self.run.name().to_owned(), self.step.pool.clone());
            store.amend(|snapshot| *snapshot.made.entry(key).or_default() += 1);
        }
        self.announce(&Outcome::Done).await;
        Ok(Ended::Recorded)
    }

    async fn record_success(&self, outcome: &Outcome) -> Result<Ended, Error> {
        let action = self.step.action;
        if !matches!(action, Action::Forget | Action::Release) {
            self.amend(|machine| transition::succeed(machine, &self.step, outcome, self.now()))
                .await?;
        }
        self.announce(outcome).await;
        let machine = self.machine();
        let id = self.step.instance.clone().or(machine.status.provider_id.clone());
        Ok(match (action, machine.spec.provider.clone(), id) {
            (Action::Destroy | Action::Discard, Some(provider), Some(id)) => {
                Ended::Destroyed { provider, id }
            }
            _ => Ended::Recorded,
        })
    }

    async fn record_failure(&self, failure: Failure) -> Result<Ended, Error> {
        let (action, run) = (self.step.action, self.run.name());
        let text = format!("cannot {action}: {failure}");
        self.note(Stage::Failed, &text);
        self.amend(|machine| transition::fail(machine, action, failure.clone(), run, self.now()))
            .await?;
        let reason = if failure.kind.is_blockage() { "Blocked" } else { "Failed" };
        self.engine.cluster().publish(Subject::of(&*self.machine()), true, reason, &text).await;
        Ok(Ended::Recorded)
    }

    async fn announce(&self, outcome: &Outcome) {
        let machine = self.machine();
        let Some(text) = narrate::ending(&self.step, &machine, self.node().as_deref(), outcome)
        else {
            return;
        };
        self.note(Stage::Done, &text);
        let reason = narrate::event_reason(self.step.action);
        if let Some(reason) = reason.filter(|_| self.engine.0.milestones.admit(self.step.action)) {
            self.engine.cluster().publish(Subject::of(&*machine), false, reason, &text).await;
        }
    }

    /// Writes only if the record is still the one that was planned on, so that a stale plan fails.
    async fn commit(&self, change: impl FnOnce(&mut Machine)) -> Result<(), Error> {
        let (old, node) = (self.machine(), self.node());
        let mut new = Machine::clone(&old);
        change(&mut new);
        new.status.phase = new.phase(node.as_deref()).to_string();
        self.keep(self.engine.cluster().replace(&*old, &new).await?);
        Ok(())
    }

    /// Writes a fact, whatever else has changed, and outlasts an outage for as long as the Lease.
    async fn amend(&self, change: impl Fn(&mut Machine)) -> Result<(), Error> {
        let node = self.node();
        let change = |machine: &mut Machine| {
            change(machine);
            machine.status.phase = machine.phase(node.as_deref()).to_string();
        };
        loop {
            // The record may be another engine's by now.
            if !self.engine.0.lease.is_held() {
                return Err(Error::Changed("the Lease".into()));
            }
            match self.engine.cluster().update(&*self.machine(), change).await {
                Err(error) if error.is_transient() && !error.is_conflict() => {
                    tokio::time::sleep(PAUSE_AFTER_OUTAGE).await;
                }
                written => return written.map(|machine| self.keep(machine)),
            }
        }
    }

    fn keep(&self, machine: Machine) {
        self.engine.store().saw(&machine);
        *self.machine.lock().unwrap_or_else(PoisonError::into_inner) = machine.into();
    }

    fn machine(&self) -> Arc<Machine> {
        self.machine.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The machine's own Node, as the watch has it.
    fn node(&self) -> Option<Arc<Node>> {
        let node =
            self.engine.store().read(|snapshot| snapshot.nodes.get(&self.step.machine).cloned());
        node.filter(|node| self.machine().is_behind(node))
    }

    async fn live_node(&self) -> Result<Option<Node>, Error> {
        let node = self.engine.cluster().node(&self.step.machine).await?;
        Ok(node.filter(|node| self.machine().is_behind(node)))
    }

    /// Asks the provider about one ID, and refuses a machine that does not bear this record's mark.
    async fn inspect(&self, id: &str) -> Result<Presence, Failure> {
        let (machine, context) = (self.machine(), self.context());
        let presence = self.provider()?.inspect(&context, &[id.to_owned()]).await.pop();
        let is_ours = |found: &Instance| {
            found.id == id && found.mark == Some(machine.mark(&context.cluster.uid))
        };
        match presence {
            Some(Presence::Present(found)) if !is_ours(&found) => {
                let mut text =
                    format!("{id} does not bear this machine's mark, so it is left alone");
                if machine.status.provider_id.as_deref() == Some(id) {
                    text += "; to give it up, run: kubectl delete machines.poolkeeper.dev ";
                    text += machine.name();
                }
                Err(Failure::blocked(text))
            }
            Some(presence) => Ok(presence),
            None => Ok(Presence::Unknown("the provider gave no answer".into())),
        }
    }

    fn provider(&self) -> Result<Arc<dyn poolkeeper_model::Provider>, Failure> {
        self.engine.0.backends.provider(self.machine().spec.provider.as_deref().unwrap_or_default())
    }

    /// For calls about one machine, which have no use for the addresses of all.
    fn context(&self) -> Context {
        Context { cluster: self.cluster.clone(), ..Context::default() }
    }

    fn now(&self) -> jiff::Timestamp {
        self.engine.cluster().now()
    }

    /// Also to the other runs that wait for this machine, which would else show no progress.
    fn note(&self, stage: Stage, text: &str) {
        let Step { pool, machine, .. } = &self.step;
        let others: Vec<String> = self.engine.store().read(|snapshot| {
            let waits = |run: &&Run| run.spec.approval.covering(pool, Some(machine)).is_some();
            let names = snapshot.acting_runs().filter(waits).map(Run::name);
            names.filter(|name| *name != self.run.name()).map(str::to_owned).collect()
        });
        for run in others.iter().map(String::as_str).chain([self.run.name()]) {
            self.engine.0.journal.note(run, &self.step, stage, text);
        }
    }
}

#[async_trait]
impl Reporter for Task {
    fn progress(&self, text: &str) {
        let mut last = self.last_progress.lock().unwrap_or_else(PoisonError::into_inner);
        if *last != text {
            text.clone_into(&mut last);
            self.note(Stage::Working, text);
        }
    }

    async fn checkpoint(&self, checkpoint: Checkpoint) -> Result<(), Failure> {
        Ok(self.amend(|machine| transition::checkpoint(machine, checkpoint.clone())).await?)
    }
}
