//! A step's writes to Machine records. Each is one of [`transition`]'s, and steps have no other way
//! to write, so the simulators see every change that the engine can make.

use poolkeeper_cluster::{Error, Subject};
use poolkeeper_model::{Action, Failure, Machine, Reporter, Stage, Work};
use poolkeeper_planner::transition::{self, Fact, Outcome};

use super::{Ended, PAUSE_AFTER_OUTAGE, Task, narrate};

impl Task {
    pub(super) async fn record_beginning(&self) -> Result<(), Error> {
        let (action, owner) = (self.step.action, self.engine.0.lease.identity().to_owned());
        let work = Work { action, run: self.run.name().to_owned(), owner, since: self.now() };
        let node = self.node();
        self.commit(|machine| transition::begin(machine, &self.pool, node.as_deref(), work))
            .await?;
        narrate::beginning(action).inspect(|text| self.progress(text));
        Ok(())
    }

    pub(super) async fn record(&self, fact: Fact) -> Result<(), Error> {
        self.amend(|machine| transition::note(machine, &self.pool, fact.clone())).await
    }

    /// Writes to the record of another machine of the pool.
    pub(super) async fn record_on(&self, other: &Machine, fact: Fact) -> Result<(), Error> {
        let note = |machine: &mut Machine| transition::note(machine, &self.pool, fact.clone());
        self.engine.store().update(other, note).await.map(drop)
    }

    /// The whole of a step that only writes down a decision.
    pub(super) async fn record_choice(&self) -> Result<Ended, Error> {
        let (outcome, now) = (Outcome::Done, self.now());
        self.commit(|machine| transition::succeed(machine, &self.step, &outcome, now)).await?;
        self.announce(&outcome).await;
        Ok(Ended::Recorded)
    }

    pub(super) async fn write_new_record(&self) -> Result<Ended, Error> {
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

    pub(super) async fn record_success(&self, outcome: &Outcome) -> Result<Ended, Error> {
        let action = self.step.action;
        if !matches!(action, Action::Forget | Action::Release) {
            self.amend(|machine| transition::succeed(machine, &self.step, outcome, self.now()))
                .await?;
        }
        self.announce(outcome).await;
        let machine = self.machine();
        let id = self.step.instance.clone().or(machine.status.provider_id.clone());
        let destroys = matches!(action, Action::Destroy | Action::Discard);
        let destroyed = machine.spec.provider.clone().zip(id).filter(|_| destroys);
        Ok(destroyed.map_or(Ended::Recorded, |(provider, id)| Ended::Destroyed { provider, id }))
    }

    pub(super) async fn record_failure(&self, failure: Failure) -> Result<Ended, Error> {
        let (action, run) = (self.step.action, self.run.name());
        let text = format!("cannot {}: {failure}", action.verb());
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
        let reason = narrate::event_reason(self.step.action, outcome);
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
        *self.machine.lock() = machine.into();
    }
}
