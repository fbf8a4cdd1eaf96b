//! The Lease that picks which engine acts.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use http::Method;
use jiff::Timestamp;
use poolkeeper_model::{Interval, Process};
use serde_json::{Value, json};

use crate::error::if_found;
use crate::{Cluster, Error, SYSTEM_NAMESPACE, process, random_text};

const NAME: &str = "poolkeeper";
const PROCESS_KEY: &str = "poolkeeper.dev/process";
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
    version: Value,
    /// Both clocks, since a laptop's monotonic one stops while it sleeps.
    renewed: (Instant, SystemTime),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Taken {
    ByUs,
    /// With the holder, for people.
    ByOther(String),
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

    fn held(&self) -> MutexGuard<'_, Option<Held>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it is safe to act this moment.
    pub fn is_held(&self) -> bool {
        self.held().as_ref().is_some_and(|Held { renewed: (steady, wall), .. }| {
            steady.elapsed() < ACT_FOR && wall.elapsed().unwrap_or_default() < ACT_FOR
        })
    }

    /// Takes the Lease if it is free, expired, or held by a process that is known to be dead.
    pub async fn take(&self) -> Result<Taken, Error> {
        let live: Option<Value> = if_found(self.cluster.send(Method::GET, &path(), None).await)?;
        if let Some(holder) = live.as_ref().and_then(|live| self.other_holder(live)) {
            return Ok(Taken::ByOther(holder));
        }
        match self.write(live.map(|live| live["metadata"]["resourceVersion"].clone())).await {
            Err(error) if error.is_conflict() => Ok(Taken::ByOther("another poolkeeper".into())),
            other => other.map(|()| Taken::ByUs),
        }
    }

    fn other_holder(&self, live: &Value) -> Option<String> {
        let spec = &live["spec"];
        let holder =
            spec["holderIdentity"].as_str().filter(|h| !h.is_empty() && *h != self.identity)?;
        let renewed: Timestamp = spec["renewTime"].as_str()?.parse().ok()?;
        let duration = spec["leaseDurationSeconds"].as_u64().map_or(DURATION, Interval::seconds);
        let noted = live["metadata"]["annotations"][PROCESS_KEY].as_str();
        let process = noted
            .and_then(|text| serde_json::from_str::<Process>(text).ok())
            .filter(|process| holder.starts_with(&format!("{}/{}/", process.host, process.pid)));
        let alive = self.cluster.now() < duration.after(renewed)
            && !process.as_ref().is_some_and(process::is_dead);
        alive.then(|| process.map_or_else(|| holder.to_owned(), |process| process.to_string()))
    }

    /// Writes us in as the holder of that version of the Lease, or of a new one.
    async fn write(&self, version: Option<Value>) -> Result<(), Error> {
        let renewed = (Instant::now(), SystemTime::now());
        let body = json!({
            "metadata": {
                "name": NAME,
                "resourceVersion": version,
                "annotations": {PROCESS_KEY: json!(process::this()).to_string()},
            },
            "spec": {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": DURATION.0.as_secs(),
                "renewTime": format!("{:.6}", self.cluster.now()),
            },
        });
        let (method, path) =
            if version.is_some() { (Method::PATCH, path()) } else { (Method::POST, collection()) };
        let written: Value = self.cluster.send(method, &path, Some(&body)).await?;
        *self.held() =
            Some(Held { version: written["metadata"]["resourceVersion"].clone(), renewed });
        Ok(())
    }

    /// Renews the Lease, and returns when it is lost.
    pub async fn keep(&self) {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            let version = self.held().as_ref().map(|held| held.version.clone());
            let renewal = tokio::time::timeout(RENEW_EVERY * 2, self.write(version));
            // After a long stop someone else may have acted, so a late renewal does not count.
            let lost = !self.is_held()
                || matches!(renewal.await, Ok(Err(error)) if matches!(error.code(), Some(404 | 409)));
            if lost {
                *self.held() = None;
                return;
            }
        }
    }

    /// Frees the Lease if it is ours. Should that fail, it expires by itself.
    pub async fn release(&self) {
        *self.held() = None;
        let Ok(live) = self.cluster.send::<Value>(Method::GET, &path(), None).await else { return };
        if live["spec"]["holderIdentity"] == self.identity.as_str() {
            let version = &live["metadata"]["resourceVersion"];
            let options = json!({"preconditions": {"resourceVersion": version}});
            _ = self.cluster.send::<Value>(Method::DELETE, &path(), Some(&options)).await;
        }
    }
}
