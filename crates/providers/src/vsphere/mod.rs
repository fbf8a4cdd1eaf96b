//! The `vsphere` provider: clones of a template, marked in their extraConfig. See `docs/vsphere.md`.

mod address;
mod adopt;
mod collector;
mod config;
mod create;
mod destroy;
mod fault;
mod guestinfo;
mod inventory;
mod mark;
mod preflight;
mod recipe;
mod soap;
mod spec;
mod task;
mod vm;
mod xml;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use poolkeeper_model::{
    AdoptRequest, Adoption, Catalog, Context, CreateRequest, DestroyRequest, Failure, Finding,
    Instance, Interval, Job, Listing, Orders, Presence, Provider, ProviderTraits, Reporter,
};
use tokio::sync::{OnceCell, Semaphore};

pub use self::config::{Config, FlavorSize};
use self::inventory::Placement;
use self::soap::Vcenter;
use self::task::Clones;
use crate::batch::{answer_each, presences, side_by_side};
use crate::memo::Memo;
use crate::obstacle::Obstacle;

/// Only long enough for a request on its way to become a task: a running clone is waited for.
const LISTING_LAG: Interval = Interval::seconds(15);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const CLONES_AT_ONCE: usize = 8;

pub struct VsphereProvider {
    config: Config,
    base: PathBuf,
    vcenter: Vcenter,
    has_datacenter: OnceCell<()>,
    placement: Memo<Arc<Placement>, Obstacle>,
    clones: Clones,
    clone_turns: Semaphore,
}

impl VsphereProvider {
    /// Touches no file and contacts nothing. Relative paths start at `base`, the site file's folder.
    pub fn new(config: Config, base: &Path) -> Self {
        Self {
            vcenter: Vcenter::new(&config, base),
            config,
            base: base.to_owned(),
            has_datacenter: OnceCell::new(),
            placement: Memo::default(),
            clones: Clones::default(),
            clone_turns: Semaphore::new(CLONES_AT_ONCE),
        }
    }
}

#[async_trait]
impl Provider for VsphereProvider {
    fn traits(&self) -> ProviderTraits {
        ProviderTraits { listing_lag: LISTING_LAG, ..ProviderTraits::default() }
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, Failure> {
        Ok(self.config.catalog())
    }

    async fn list(&self, context: &Context) -> Result<Listing, Failure> {
        let vms = self.marked(&context.cluster.uid).await?;
        let instances = vms.iter().map(|vm| vm.instance(&self.config)).collect();
        Ok(Listing { instances, ..Listing::default() })
    }

    async fn inspect(&self, _: &Context, ids: &[String]) -> Vec<Presence> {
        let found = join_all(ids.iter().map(|id| self.find_now(id))).await;
        presences(found, |vm| vm.instance(&self.config))
    }

    async fn preflight(&self, _: &Context, orders: &Orders) -> Result<Vec<Finding>, Failure> {
        self.findings(orders).await
    }

    async fn create(&self, _: &Context, jobs: Vec<Job<CreateRequest, Instance>>) {
        side_by_side(jobs, |request, cell, reporter| self.create_one(request, cell, reporter))
            .await;
    }

    async fn destroy(&self, _: &Context, jobs: Vec<Job<DestroyRequest, ()>>) {
        answer_each(jobs, |request, reporter| self.destroy_one(request, reporter)).await;
    }

    async fn close(&self) {
        self.vcenter.log_out().await;
    }

    async fn locate(&self, _: &Context, request: &AdoptRequest) -> Result<Adoption, Failure> {
        self.find_adoption(request).await
    }

    async fn adopt(
        &self,
        _: &Context,
        request: &AdoptRequest,
        _: &dyn Reporter,
    ) -> Result<Instance, Failure> {
        self.take_over(request).await
    }
}
