//! Waiting on many servers with one poll, which mostly asks only for their IDs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use poolkeeper_model::Failure;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::OpenStackProvider;
use super::lookup::Named;
use super::server::{Server, tag};
use super::service::Service::Compute;

const SHORTEST_PAUSE: Duration = Duration::from_millis(750);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Less than a server takes to boot, so its join begins no later.
const GATHER_FOR: Duration = Duration::from_secs(5);

/// Which of a cluster's servers a poll asks for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Among {
    Building,
    Existing,
}

impl Among {
    /// How often a server that stays in the poll is looked at all the same.
    fn look_every(self) -> Duration {
        match self {
            // Every end of a build shows in the poll, and each look also costs Neutron.
            Self::Building => Duration::from_mins(3),
            // A failed delete shows nowhere else.
            Self::Existing => Duration::from_secs(30),
        }
    }
}

pub(super) type Polls = Mutex<HashMap<(String, Among), Arc<Poll>>>;

pub(super) struct Poll {
    began: Instant,
    next_due: Instant,
    ids: HashSet<String>,
    /// The latest servers to turn ACTIVE, if this poll has read them.
    built: Vec<Server>,
    gathering_since: Option<Instant>,
}

impl OpenStackProvider {
    /// Waits until the server may have left `among`, or until the deadline, and asks Nova about it.
    /// A poll only saves requests: what it leaves out is asked for by ID, so it may lag or fail.
    pub(super) async fn await_change(
        &self,
        cluster: &str,
        id: &str,
        among: Among,
        deadline: Instant,
    ) -> Result<Option<Server>, Failure> {
        let look_at = deadline.min(Instant::now() + among.look_every());
        loop {
            let poll = self.next_poll(cluster, among).await;
            if let Some(server) = poll.built.iter().find(|server| server.id == id) {
                return Ok(Some(server.clone()));
            }
            if !poll.ids.contains(id) || Instant::now() >= look_at {
                return self.server(id).await;
            }
        }
    }

    async fn next_poll(&self, cluster: &str, among: Among) -> Arc<Poll> {
        let (asked, key) = (Instant::now(), (cluster.to_owned(), among));
        loop {
            let mut polls = self.polls.lock().await;
            let last = polls.get(&key).cloned();
            let due = match &last {
                Some(poll) if poll.began >= asked => return poll.clone(),
                Some(poll) => poll.next_due,
                None => asked,
            };
            if due > Instant::now() {
                drop(polls);
                sleep_until(due).await;
            } else {
                let mut poll = self.poll(cluster, among).await;
                if let Some(last) = last.filter(|_| among == Among::Building) {
                    self.gather(cluster, &last, &mut poll).await;
                }
                polls.insert(key.clone(), Arc::new(poll));
            }
        }
    }

    async fn poll(&self, cluster: &str, among: Among) -> Poll {
        let began = Instant::now();
        let mut call = self.session.get(Compute, &["servers"]).with("tags", tag(cluster));
        if among == Among::Building {
            call = call.with("status", "BUILD");
        }
        let listed: Vec<Named> = call.list("servers").await.unwrap_or_default();
        // A cloud that is slow to answer is asked less often.
        let pause = (began.elapsed() * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let ids = listed.into_iter().map(|server| server.id).collect();
        let next_due = Instant::now() + pause;
        Poll { began, next_due, ids, built: Vec::new(), gathering_since: None }
    }

    /// Describing one server costs Nova as many Neutron requests as describing many. So while
    /// others are being built, those that are done stay in the poll for a moment, and are then read
    /// together.
    async fn gather(&self, cluster: &str, last: &Poll, poll: &mut Poll) {
        let done: HashSet<String> = last.ids.difference(&poll.ids).cloned().collect();
        let since = last.gathering_since.unwrap_or(poll.began);
        if !done.is_empty() && !poll.ids.is_empty() && since.elapsed() < GATHER_FOR {
            poll.gathering_since = Some(since);
            poll.ids.extend(done);
        } else if done.len() > 1 {
            let latest = (self.session.get(Compute, &["servers", "detail"]))
                .with("tags", tag(cluster))
                .with("status", "ACTIVE")
                .with("sort_key", "launched_at")
                .with("sort_dir", "desc")
                // More may have been built since the poll.
                .with("limit", (done.len() * 2).to_string());
            poll.built = latest.read("servers").await.unwrap_or_default();
        }
    }
}
