//! Tasks, which vCenter runs on whether or not anyone waits for them.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use poolkeeper_model::{Failure, Progress, Reporter};

use super::fault::Error;
use super::soap::Vcenter;
use super::xml::{Element, Ref};
use super::{FIRST_PAUSE, VsphereProvider};
use crate::http::Sending;
use crate::polling::Polling;

const TASK_LIMIT: Duration = Duration::from_hours(1);

impl Vcenter {
    pub async fn start(
        &self,
        method: &str,
        this: &Ref,
        arguments: Vec<Element>,
        sending: Sending,
    ) -> Result<Ref, Error> {
        let task = self.call(method, this, arguments, sending).await?.reference();
        Ok(task.ok_or_else(|| Failure::unknown(format!("vCenter's {method} named no task")))?)
    }

    /// Waits for a task's end, and returns its TaskInfo.
    pub async fn finish(
        &self,
        method: &str,
        task: &Ref,
        percent: Progress<'_>,
    ) -> Result<Element, Error> {
        let mut polling = Polling::begin(FIRST_PAUSE);
        while !polling.has_taken(TASK_LIMIT) {
            let info = self.read_one(task, &["info"]).await?.children.pop().unwrap_or_default();
            match (info.text_of("state"), info.child("error")) {
                ("success", _) => return Ok(info),
                ("error", error) => {
                    return Err(Error::localized(method, &error.cloned().unwrap_or_default()));
                }
                _ => percent(info.text_of("progress")),
            }
            polling.pause().await;
        }
        Err(still_running(task).into())
    }

    /// For a task that does no harm if it is started twice.
    pub async fn run(
        &self,
        method: &str,
        this: &Ref,
        arguments: Vec<Element>,
    ) -> Result<(), Error> {
        let task = self.start(method, this, arguments, Sending::Repeatable).await?;
        self.finish(method, &task, &|_| {}).await.map(drop)
    }
}

fn still_running(task: &Ref) -> Failure {
    Failure::blocked(format!(
        "vCenter's {} has run for an hour; see Recent Tasks in vCenter, then run: poolkeeper apply",
        task.value
    ))
}

/// The clone tasks that this process is waiting for, each with the ID of its machine.
#[derive(Default, derive_more::Deref)]
pub struct Clones(Mutex<BTreeSet<(Ref, String)>>);

pub struct Attended<'a>(&'a Clones, (Ref, String));

impl Clones {
    pub fn attend(&self, task: &Ref, id: &str) -> Attended<'_> {
        let entry = (task.clone(), id.to_owned());
        self.lock().insert(entry.clone());
        Attended(self, entry)
    }

    fn makes_another(&self, task: &Ref, id: &str) -> bool {
        self.lock().iter().any(|(known, made)| known == task && made != id)
    }
}

impl Drop for Attended<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

impl VsphereProvider {
    /// The unfinished clones that could be making this machine. A task does not say what it makes,
    /// so that is any of this user's but those known to be for another.
    pub(super) async fn possible_clones(&self, id: &str) -> Result<Vec<Ref>, Failure> {
        let user = self.vcenter.session(None).await?.user.clone();
        let manager = self.vcenter.service("taskManager").await?;
        let paths = ["info.descriptionId", "info.state", "info.reason"];
        let mut tasks = self.vcenter.follow(&manager, "recentTask", "Task", &paths).await?;
        tasks.retain(|task| {
            let info = &task.properties;
            let starter = info.child("info.reason").map_or("", |reason| reason.text_of("userName"));
            info.text_of("info.descriptionId").starts_with("VirtualMachine.clone")
                && matches!(info.text_of("info.state"), "queued" | "running")
                && account(starter) == account(&user)
                && !self.clones.makes_another(&task.this, id)
        });
        Ok(tasks.into_iter().map(|task| task.this).collect())
    }

    /// Waits for any clone that an earlier attempt may have left running. Clones that start later
    /// cannot be this machine's, and are ignored.
    pub(super) async fn await_clones(
        &self,
        id: &str,
        reporter: &dyn Reporter,
    ) -> Result<(), Failure> {
        let mut awaited = self.possible_clones(id).await?;
        let mut polling = Polling::begin(FIRST_PAUSE * 5);
        while let Some(task) = awaited.first() {
            if polling.has_taken(TASK_LIMIT) {
                return Err(still_running(task));
            }
            reporter
                .progress(&format!("waiting for {}, a clone that may be this machine", task.value));
            polling.pause().await;
            let running = self.possible_clones(id).await?;
            awaited.retain(|task| running.contains(task));
        }
        Ok(())
    }
}

/// A user's name without its domain, which vCenter writes before or after it.
fn account(user: &str) -> String {
    let name = user.rsplit_once('\\').map_or(user, |(_, name)| name);
    name.split_once('@').map_or(name, |(name, _)| name).to_lowercase()
}
