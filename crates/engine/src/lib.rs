//! The loop that carries out approved work: observe, plan, check, execute.
//!
//! A command writes its intent and a Run, and then [attends](Engine::attend) that run. Whichever
//! attendant holds the Lease acts for all of them; the others only show progress.

mod address;
mod attend;
mod backends;
mod batch;
mod counts;
mod diagnostics;
mod gates;
mod hosts;
mod journal;
mod just_made;
mod lead;
mod serve;
mod status;
mod steps;
mod tokens;

use std::sync::Arc;

use poolkeeper_cluster::{Cluster, Error, Lease, Store, proof};
use poolkeeper_model::Site;

pub use backends::{Backends, context};
pub use diagnostics::{Diagnostics, HOSTS_AT_ONCE};
pub use gates::Gate;
pub use hosts::host_of;
use journal::Journal;
use just_made::JustMade;
pub use serve::Standing;
pub use steps::is_routine;
use steps::{Milestones, Turns};

#[derive(Clone)]
pub struct Engine(Arc<Parts>);

struct Parts {
    store: Store,
    lease: Lease,
    backends: Backends,
    prover: proof::Prover,
    journal: Journal,
    just_made: JustMade,
    milestones: Milestones,
    turns: Turns,
}

impl Engine {
    /// `site` may already hold what the providers have said.
    pub async fn start(
        cluster: &Cluster,
        site: Site,
        backends: Backends,
        proof: proof::Settings,
    ) -> Result<Self, Error> {
        let store = Store::start(cluster, site).await?;
        Ok(Self(Arc::new(Parts {
            lease: Lease::new(cluster),
            journal: Journal::new(store.clone()),
            prover: proof::Prover::new(cluster, proof),
            just_made: JustMade::default(),
            milestones: Milestones::new(),
            turns: Turns::default(),
            store,
            backends,
        })))
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    fn cluster(&self) -> &Cluster {
        self.0.store.cluster()
    }
}
