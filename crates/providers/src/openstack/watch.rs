//! Waiting on many servers with one poll, which asks only for their IDs.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use poolkeeper_model::Failure;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::OpenStackProvider;
use super::server::{Server, tag};
use super::service::Service::Compute;

const SHORTEST_PAUSE: Duration = Duration::from_millis(750);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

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

#[derive(Default)]
pub(super) struct Polls(Mutex<HashMap<(String, Among), Poll>>);

struct Poll {
    began: Instant,
    next_due: Instant,
    ids: HashSet<String>,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
}

impl OpenStackProvider {
    /// Waits until the server may have left `among`, or until the deadline, and asks Nova about it.
    /// A poll only saves requests: it decides nothing, so it may lag or fail.
    pub(super) async fn next_news(
        &self,
        cluster: &str,
        id: &str,
        among: Among,
        deadline: Instant,
    ) -> Result<Option<Server>, Failure> {
        let look_at = deadline.min(Instant::now() + among.look_every());
        while self.is_in_next_poll(cluster, id, among).await && Instant::now() < look_at {}
        self.server(id).await
    }

    async fn is_in_next_poll(&self, cluster: &str, id: &str, among: Among) -> bool {
        let (asked, key) = (Instant::now(), (cluster.to_owned(), among));
        loop {
            let mut polls = self.polls.0.lock().await;
            let due = match polls.get(&key) {
                Some(poll) if poll.began >= asked => return poll.ids.contains(id),
                Some(poll) => poll.next_due,
                None => asked,
            };
            if due > Instant::now() {
                drop(polls);
                sleep_until(due).await;
            } else {
                polls.insert(key.clone(), self.poll(cluster, among).await);
            }
        }
    }

    async fn poll(&self, cluster: &str, among: Among) -> Poll {
        let began = Instant::now();
        let mut call = self.session.get(Compute, &["servers"]).with("tags", tag(cluster));
        if among == Among::Building {
            call = call.with("status", "BUILD");
        }
        let listed: Vec<Listed> = call.list("servers").await.unwrap_or_default();
        // A cloud that is slow to answer is asked less often.
        let pause = (began.elapsed() * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let ids = listed.into_iter().map(|server| server.id).collect();
        Poll { began, next_due: Instant::now() + pause, ids }
    }
}
