//! Looking at many hosts at once, without waiting for a dead one twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use poolkeeper_exec::Ssh;
use poolkeeper_model::{Failure, Host};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::claim::{self, HostState};

const HOSTS_AT_ONCE: usize = 64;
/// A failure that comes faster than this, such as a refused connection, is cheap to repeat.
const COSTLY: Duration = Duration::from_secs(1);
/// How long a costly failure is believed without another try.
const RECENT: Duration = Duration::from_secs(15);

/// Whether a host is free, or why that is not known.
pub(super) type Sighting = Result<Seen, Failure>;

#[derive(Clone, Debug)]
pub(super) struct Seen {
    pub state: HostState,
    /// With the key that it showed.
    pub host: Host,
}

#[derive(Clone)]
pub(super) struct Surveyor {
    pub ssh: Ssh,
    turns: Arc<Semaphore>,
    /// By host name.
    dead: Arc<Mutex<HashMap<String, Dead>>>,
}

struct Dead {
    reason: Failure,
    found: Instant,
    /// When the last try began, which may still be going on.
    tried: Instant,
}

impl Surveyor {
    pub fn new(ssh: Ssh) -> Self {
        Self { ssh, turns: Arc::new(Semaphore::new(HOSTS_AT_ONCE)), dead: Arc::default() }
    }

    /// To be held while a host is worked on.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }

    /// Answers in order. A host known to be dead is answered for at once, and tried again in the
    /// background, so that a long-running engine sees it come back.
    pub async fn look_cached(&self, hosts: Vec<Host>) -> Vec<Sighting> {
        let look_cached = |host: Host| async move {
            let Some((reason, retry)) = self.recall(&host) else { return self.look(host).await };
            if retry {
                let surveyor = self.clone();
                tokio::spawn(async move { surveyor.look(host).await });
            }
            Err(reason)
        };
        join_all(hosts.into_iter().map(look_cached)).await
    }

    /// Like `look_cached`, but waits for another try at a host that has not failed recently. For
    /// when work would otherwise be given up.
    pub async fn look_afresh(&self, hosts: Vec<Host>) -> Vec<Sighting> {
        let look_afresh = |host: Host| async move {
            let recent = (self.dead.lock().get(&host.name))
                .filter(|dead| dead.found.elapsed() < RECENT)
                .map(|dead| dead.reason.clone());
            match recent {
                Some(reason) => Err(reason),
                None => self.look(host).await,
            }
        };
        join_all(hosts.into_iter().map(look_afresh)).await
    }

    /// Why the host is thought dead, and whether it is the caller's turn to try it again.
    fn recall(&self, host: &Host) -> Option<(Failure, bool)> {
        let mut all = self.dead.lock();
        let dead = all.get_mut(&host.name)?;
        let retry = dead.tried.elapsed() >= RECENT;
        if retry {
            dead.tried = Instant::now();
        }
        Some((dead.reason.clone(), retry))
    }

    async fn look(&self, host: Host) -> Sighting {
        let _turn = self.turn().await;
        let (name, began) = (host.name.clone(), Instant::now());
        let sighting = async {
            let mut session = self.ssh.connect(&host).await?;
            let state = claim::look(&mut session).await?;
            let host_key = Some(session.host_key().to_string());
            Ok(Seen { state, host: Host { host_key, ..host } })
        };
        let sighting: Sighting = sighting.await;
        let now = Instant::now();
        let mut dead = self.dead.lock();
        match &sighting {
            Err(reason) if now - began >= COSTLY => {
                dead.insert(name, Dead { reason: reason.clone(), found: now, tried: now })
            }
            _ => dead.remove(&name),
        };
        sighting
    }
}
