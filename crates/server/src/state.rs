//! What all requests share.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use poolkeeper_cluster::{Store, is_in_hand};
use poolkeeper_model::workloads::Workloads;
use poolkeeper_model::{PoolProgress, Snapshot};
use poolkeeper_ops::doctor::Checkup;
use poolkeeper_ops::service::{ProviderFlavors, Service};
use poolkeeper_planner::views::{PoolView, pool_views};
use prometheus_client::metrics::{counter::Counter, family::Family};

use crate::auth::Authenticator;
use crate::limits::{Cached, Rate};
use crate::{Keystone, Refusal, Tls};

pub struct Settings {
    /// Whoever has it may do anything.
    pub token: String,
    pub keystone: Option<Keystone>,
    pub tls: Option<Tls>,
    /// The names that it goes by, besides localhost and any address.
    pub hosts: Vec<String>,
}

impl Settings {
    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

pub(crate) struct State {
    pub store: Store,
    pub service: Arc<Service>,
    pub authenticator: Authenticator,
    pub hosts: Vec<String>,
    pub scheme: &'static str,
    pub requests: Rate<IpAddr>,
    /// By caller.
    pub changes: Rate<String>,
    /// How many requests were answered, by status.
    pub answered: Family<[(&'static str, u16); 1], Counter>,
    pub flavors: Cached<Vec<ProviderFlavors>>,
    pub checkup: Cached<Checkup>,
    workloads: Cached<Arc<Workloads>>,
}

impl State {
    pub fn new(service: Arc<Service>, settings: Settings, scheme: &'static str) -> Self {
        let store = service.store().clone();
        let Settings { token, keystone, hosts, .. } = settings;
        Self {
            authenticator: Authenticator::new(store.cluster().clone(), &token, keystone),
            hosts,
            scheme,
            requests: Rate::new("requests from your address", 100, 500),
            changes: Rate::new("changes", 2, 60),
            answered: Family::default(),
            flavors: Cached::default(),
            checkup: Cached::default(),
            workloads: Cached::default(),
            store,
            service,
        }
    }

    /// With the pools as the API server has them now, whichever replica was asked to change them.
    pub async fn snapshot(&self) -> Result<Snapshot, Refusal> {
        self.store.catch_up_pools().await?;
        Ok(self.store.copy())
    }

    /// Pods are read only while somebody looks.
    pub async fn workloads(&self, snapshot: &Snapshot) -> Result<Arc<Workloads>, Refusal> {
        let (cluster, snapshot) = (self.store.cluster().clone(), snapshot.clone());
        let fetch = async move { Ok(cluster.workloads(&snapshot, &[].into()).await?.into()) };
        self.workloads.get(Duration::from_millis(500), fetch).await
    }
}

/// A pool is in progress for as long as a run is about it. Otherwise, only its record has the
/// reason for which the controller holds it.
pub(crate) fn pools(snapshot: &Snapshot) -> Vec<PoolView> {
    let mut views = pool_views(snapshot, &poolkeeper_planner::plan(snapshot));
    for view in &mut views {
        let pool = &snapshot.pools[&view.name];
        if is_in_hand(snapshot, &view.name) {
            view.status = view.status.with(PoolProgress::InProgress);
        } else if view.status.is(PoolProgress::InProgress)
            && pool.status.observed_generation == pool.metadata.generation
            && !pool.status.reason.is_empty()
        {
            let status = pool.status.clone();
            view.status = status.phase;
            view.reason = status.reason;
            view.conditions = status.conditions;
        }
    }
    views
}
