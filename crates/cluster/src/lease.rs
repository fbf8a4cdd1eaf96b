//! The Lease that picks which engine acts, and which replica of the server decides.
//!
//! A replica that holds it does both. A command only acts, so one replica writes itself in beside it
//! as its deputy: that one decides meanwhile, and is the next holder.

use std::time::{Duration, Instant, SystemTime};

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1;
use kube::ResourceExt;
use parking_lot::Mutex;
use poolkeeper_model::{Interval, Process};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::retry_on_conflict;
use crate::error::if_found;
use crate::{Cluster, Error, SYSTEM_NAMESPACE, process, random_text};

const NAME: &str = "poolkeeper";
const PROCESS_KEY: &str = "poolkeeper.dev/process";
/// The identity of a holder that is a command. Older versions do not set it and so get no deputy,
/// whose writes would make them lose the Lease.
const COMMAND_KEY: &str = "poolkeeper.dev/command";
const DEPUTY_KEY: &str = "poolkeeper.dev/deputy";
/// The holder and its deputy write to one object, so either may have to read it again.
const MOST_WRITES: usize = 4;
const SOMEONE: &str = "another poolkeeper";
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// The holder stops acting this long after its last renewal was sent.
const ACT_FOR: Duration = Duration::from_secs(10);
/// Others wait this long. The difference covers clocks that agree only to a few seconds.
const DURATION: Interval = Interval::seconds(15);

pub struct Lease {
    cluster: Cluster,
    identity: String,
    held: Mutex<Option<Held>>,
}

struct Held {
    version: Option<String>,
    is_command: bool,
    /// Both clocks, since a laptop's monotonic one stops while it sleeps.
    renewed: (Instant, SystemTime),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Taken {
    ByUs,
    /// With the holder's name, for messages.
    ByOther(String),
}

#[derive(Serialize, Deserialize)]
struct Deputy {
    identity: String,
    process: Process,
    renewed: Timestamp,
}

/// The Lease as it was read. It is empty, and has no version, if there is none.
struct Stored(v1::Lease);

impl Stored {
    fn version(&self) -> Option<String> {
        self.0.resource_version()
    }

    fn note(&self, key: &str) -> Option<&str> {
        self.0.annotations().get(key).map(String::as_str)
    }

    fn holder(&self) -> Option<&str> {
        self.0.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    fn holder_process(&self) -> Option<Process> {
        let process: Process = serde_json::from_str(self.note(PROCESS_KEY)?).ok()?;
        let prefix = format!("{}/{}/", process.host, process.pid);
        self.holder()?.starts_with(&prefix).then_some(process)
    }

    /// The holder's name for messages, unless it has expired or its process is dead.
    fn live_holder(&self, now: Timestamp) -> Option<String> {
        let (spec, holder, process) =
            (self.0.spec.as_ref()?, self.holder()?, self.holder_process());
        let renewed = spec.renew_time.as_ref()?.0;
        let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        let duration = seconds.map_or(DURATION, Interval::seconds);
        let alive =
            now < duration.after(renewed) && !process.as_ref().is_some_and(process::is_dead);
        alive.then(|| process.map_or_else(|| holder.to_owned(), |process| process.to_string()))
    }

    fn live_deputy(&self, now: Timestamp) -> Option<Deputy> {
        let deputy: Deputy = serde_json::from_str(self.note(DEPUTY_KEY)?).ok()?;
        let alive = now < DURATION.after(deputy.renewed) && !process::is_dead(&deputy.process);
        alive.then_some(deputy)
    }

    /// The name of whoever keeps `identity` from taking the Lease.
    fn rival(&self, identity: &str, now: Timestamp) -> Option<String> {
        if self.holder() == Some(identity) {
            return None;
        }
        let heir = || self.live_deputy(now).filter(|deputy| deputy.identity != identity);
        self.live_holder(now).or_else(|| heir().map(|deputy| deputy.process.to_string()))
    }

    /// The command that holds the Lease, if `identity` may become or stay its deputy.
    fn principal(&self, identity: &str, now: Timestamp) -> Option<Process> {
        let is_free = self.live_deputy(now).is_none_or(|deputy| deputy.identity == identity);
        self.holder_process().filter(|_| is_free && self.note(COMMAND_KEY) == self.holder())
    }
}

fn collection() -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{SYSTEM_NAMESPACE}/leases")
}

fn path() -> String {
    format!("{}/{NAME}", collection())
}

impl Lease {
    pub fn new(cluster: &Cluster) -> Self {
        let this = process::this();
        let identity = format!("{}/{}/{}", this.host, this.pid, random_text(6));
        Self { cluster: cluster.clone(), identity, held: Mutex::new(None) }
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Whether it is safe to act this moment.
    pub fn is_held(&self) -> bool {
        self.held.lock().as_ref().is_some_and(|Held { renewed: (steady, wall), .. }| {
            steady.elapsed() < ACT_FOR && wall.elapsed().unwrap_or_default() < ACT_FOR
        })
    }

    /// Takes the Lease if it is free, expired, or held by a process that is known to be dead.
    pub async fn take(&self) -> Result<Taken, Error> {
        self.take_from(&self.read().await?, true).await
    }

    /// The same for a replica of the server, with whether it may decide for the next few seconds.
    /// It becomes the deputy only of a command that `acts` for runs.
    pub async fn take_or_deputize(
        &self,
        acts: impl Fn(&Process) -> bool,
    ) -> Result<(Taken, bool), Error> {
        for _ in 0..MOST_WRITES {
            let (stored, now) = (self.read().await?, self.cluster.now());
            let Some(rival) = stored.rival(&self.identity, now) else {
                match self.take_from(&stored, false).await? {
                    Taken::ByUs => return Ok((Taken::ByUs, true)),
                    Taken::ByOther(_) => continue,
                }
            };
            if !stored.principal(&self.identity, now).is_some_and(|command| acts(&command)) {
                return Ok((Taken::ByOther(rival), false));
            }
            let deputy =
                Deputy { identity: self.identity.clone(), process: process::this(), renewed: now };
            match self.name_deputy(&stored, Some(deputy)).await {
                Err(error) if is_overtaken(&error) => {}
                written => return written.map(|()| (Taken::ByOther(rival), true)),
            }
        }
        Ok((Taken::ByOther(SOMEONE.into()), false))
    }

    async fn read(&self) -> Result<Stored, Error> {
        let live = if_found(self.cluster.send(Method::GET, &path(), None).await)?;
        Ok(Stored(live.unwrap_or_default()))
    }

    async fn take_from(&self, stored: &Stored, is_command: bool) -> Result<Taken, Error> {
        if let Some(rival) = stored.rival(&self.identity, self.cluster.now()) {
            return Ok(Taken::ByOther(rival));
        }
        match self.write(stored.version(), is_command).await {
            Err(error) if error.is_conflict() => Ok(Taken::ByOther(SOMEONE.into())),
            other => other.map(|()| Taken::ByUs),
        }
    }

    /// Writes us in as the holder of that version of the Lease, or with `None` of a new one.
    async fn write(&self, version: Option<String>, is_command: bool) -> Result<(), Error> {
        let renewed = (Instant::now(), SystemTime::now());
        let mut notes = json!({PROCESS_KEY: json!(process::this()).to_string()});
        if is_command {
            notes[COMMAND_KEY] = self.identity.as_str().into();
        } else if version.is_some() {
            notes[COMMAND_KEY] = Value::Null;
            notes[DEPUTY_KEY] = Value::Null;
        }
        let body = json!({
            "metadata": {"name": NAME, "resourceVersion": version, "annotations": notes},
            "spec": {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": DURATION.0.as_secs(),
                "renewTime": format!("{:.6}", self.cluster.now()),
            },
        });
        let (method, path) =
            if version.is_none() { (Method::POST, collection()) } else { (Method::PATCH, path()) };
        let written = Stored(self.cluster.send(method, &path, Some(&body)).await?);
        *self.held.lock() = Some(Held { version: written.version(), is_command, renewed });
        Ok(())
    }

    async fn name_deputy(&self, stored: &Stored, deputy: Option<Deputy>) -> Result<(), Error> {
        let notes = json!({DEPUTY_KEY: deputy.map(|deputy| json!(deputy).to_string())});
        let patch =
            json!({"metadata": {"resourceVersion": stored.version(), "annotations": notes}});
        self.cluster.send::<Value>(Method::PATCH, &path(), Some(&patch)).await.map(drop)
    }

    /// Renews the Lease, and returns when it is lost.
    pub async fn keep(&self) {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            let renewal = tokio::time::timeout(RENEW_EVERY * 2, self.renew());
            // After a long stop someone else may have acted, so a late renewal does not count.
            if !self.is_held() || matches!(renewal.await, Ok(Ok(false))) {
                *self.held.lock() = None;
                return;
            }
        }
    }

    /// Says whether it is still ours.
    async fn renew(&self) -> Result<bool, Error> {
        let held = self.held.lock().as_ref().map(|held| (held.version.clone(), held.is_command));
        let Some((mut version, is_command)) = held else { return Ok(false) };
        loop {
            match self.write(version, is_command).await {
                Err(error) if is_overtaken(&error) => {}
                written => return written.map(|()| true),
            }
            let stored = self.read().await?;
            if stored.holder() != Some(&self.identity) {
                return Ok(false);
            }
            version = stored.version();
        }
    }

    /// Gives up our place, as the holder or as its deputy. Should that fail, it expires by itself.
    pub async fn release(&self) {
        *self.held.lock() = None;
        _ = retry_on_conflict(|_| self.withdraw()).await;
    }

    async fn withdraw(&self) -> Result<(), Error> {
        let stored = self.read().await?;
        let (holder, version) = (stored.holder(), stored.version());
        let deputy = stored.live_deputy(self.cluster.now()).map(|deputy| deputy.identity);
        let is_us = |place: Option<&str>| place.map(|identity| identity == self.identity);
        let (method, body) = match (is_us(holder), is_us(deputy.as_deref())) {
            (Some(false), Some(true)) => return self.name_deputy(&stored, None).await,
            // Deleted, it would let a second replica decide before the deputy has noticed.
            (Some(true), Some(false)) => (
                Method::PATCH,
                json!({"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": null}}),
            ),
            (Some(true), _) | (None, Some(true)) => {
                (Method::DELETE, json!({"preconditions": {"resourceVersion": version}}))
            }
            _ => return Ok(()),
        };
        self.cluster.send::<Value>(method, &path(), Some(&body)).await.map(drop)
    }
}

/// Whether someone else has changed or deleted the Lease since it was read.
fn is_overtaken(error: &Error) -> bool {
    matches!(error.code(), Some(404 | 409))
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;
    const COMMAND: &str = "laptop/7/abc";

    fn at(seconds: u64) -> Timestamp {
        Interval::seconds(seconds).after(START)
    }

    /// Renewed by a command at the start, and by the deputy `first` 5 s later.
    fn shared() -> Stored {
        let process = |host: &str| Process { host: host.into(), pid: 7, ..Process::default() };
        let deputy = Deputy { identity: "first".into(), process: process("pod"), renewed: at(5) };
        let notes = json!({
            PROCESS_KEY: json!(process("laptop")).to_string(),
            COMMAND_KEY: COMMAND,
            DEPUTY_KEY: json!(deputy).to_string(),
        });
        let spec = json!({"holderIdentity": COMMAND, "renewTime": START});
        Stored(
            serde_json::from_value(json!({"metadata": {"annotations": notes}, "spec": spec}))
                .unwrap(),
        )
    }

    #[test]
    fn a_command_has_one_deputy_at_a_time_and_any_other_holder_none() {
        let mut lease = shared();
        assert!(lease.principal("first", at(10)).is_some());
        assert!(lease.principal("second", at(19)).is_none());
        assert!(lease.principal("second", at(20)).is_some());
        lease.0.annotations_mut().insert(COMMAND_KEY.into(), "an earlier holder".into());
        assert!(lease.principal("first", at(10)).is_none());
    }

    #[test]
    fn the_deputy_is_the_next_holder_for_as_long_as_it_may_be_deciding() {
        let mut lease = shared();
        let rivals = |lease: &Stored, seconds| {
            ["first", "second"].map(|replica| lease.rival(replica, at(seconds)).unwrap_or_default())
        };
        assert_eq!(rivals(&lease, 14), ["laptop (pid 7)", "laptop (pid 7)"]);
        assert_eq!(rivals(&lease, 15), ["", "pod (pid 7)"]);
        assert_eq!(rivals(&lease, 20), ["", ""]);
        lease.0.spec.as_mut().unwrap().holder_identity = None;
        assert_eq!(rivals(&lease, 6), ["", "pod (pid 7)"]);
    }
}
