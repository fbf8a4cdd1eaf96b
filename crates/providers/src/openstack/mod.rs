//! The `openstack` provider: servers from Nova, with their ports, boot volumes and floating IPs.

mod adopt;
mod auth;
mod config;
mod create;
mod destroy;
mod floating;
mod lookup;
mod ports;
mod preflight;
mod refusal;
mod server;
mod service;
mod session;
mod settings;
mod shape;
mod volumes;
mod watch;
mod zones;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use poolkeeper_model::{
    AdoptRequest, Adoption, Catalog, Context, CreateRequest, DestroyRequest, Failure, Finding,
    Instance, Interval, Invalid, Job, Listing, Orders, Presence, Provider, ProviderTraits,
    Reporter,
};
use tokio::sync::Semaphore;

pub use self::auth::Environment;
use self::auth::Keystone;
pub use self::config::Config;
use self::lookup::Named;
use self::session::Session;
use self::settings::Settings;
use crate::batch::{answer_each, presences};
use crate::memo::Memo;

/// Fewer than all requests, so that a large batch's first servers are seen while its last wait.
const LAUNCHES_AT_ONCE: usize = 16;
/// Nova lists a server as soon as it has answered for it. This is for a request still on its way.
const LISTING_LAG: Interval = Interval::seconds(30);

pub struct OpenStackProvider {
    config: Config,
    session: Session,
    flavors: Memo<Arc<[Named]>>,
    images: Memo<Result<Named, Invalid>>,
    network: Memo<Result<Named, Invalid>>,
    settings: Memo<Settings>,
    polls: watch::Polls,
    places: zones::Places,
    launches: Semaphore,
}

impl OpenStackProvider {
    /// Touches no file and contacts nothing. Relative paths start at `base`, the site file's folder.
    pub fn new(config: Config, base: &Path) -> Self {
        Self::with_environment(config, base, Environment::of_process(base))
    }

    /// The same, looking for credentials there and nowhere else.
    pub fn with_environment(config: Config, base: &Path, environment: Environment) -> Self {
        Self {
            session: Session::new(Keystone::new(config.clone(), base.to_owned(), environment)),
            config,
            flavors: Memo::default(),
            images: Memo::default(),
            network: Memo::default(),
            settings: Memo::default(),
            polls: watch::Polls::default(),
            places: zones::Places::default(),
            launches: Semaphore::new(LAUNCHES_AT_ONCE),
        }
    }

    async fn find(&self, id: &str) -> Result<Option<Instance>, Failure> {
        let Some(server) = self.server(id).await?.filter(|server| !server.is_soft_deleted()) else {
            return Ok(None);
        };
        self.instance(&server, self.floating_address(&server).await?).await.map(Some)
    }
}

#[async_trait]
impl Provider for OpenStackProvider {
    fn traits(&self) -> ProviderTraits {
        ProviderTraits { listing_lag: LISTING_LAG, ..ProviderTraits::default() }
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, Failure> {
        self.read_catalog().await
    }

    async fn list(&self, context: &Context) -> Result<Listing, Failure> {
        let floating = async {
            match self.config.floating_network {
                Some(_) => self.floating_ips("project_id", &self.session.project_id().await?).await,
                None => Ok(Vec::new()),
            }
        };
        let (servers, floating) = tokio::try_join!(self.servers(&context.cluster.uid), floating)?;
        let mut instances = Vec::new();
        for server in &servers {
            instances.push(self.instance(server, floating::address_of(server, &floating)).await?);
        }
        Ok(Listing { instances, ..Listing::default() })
    }

    async fn inspect(&self, _: &Context, ids: &[String]) -> Vec<Presence> {
        presences(join_all(ids.iter().map(|id| self.find(id))).await, |instance| instance)
    }

    async fn preflight(&self, context: &Context, orders: &Orders) -> Result<Vec<Finding>, Failure> {
        self.obstacles(&context.cluster.uid, orders).await
    }

    async fn create(&self, context: &Context, jobs: Vec<Job<CreateRequest, Instance>>) {
        self.create_all(&context.cluster.uid, jobs).await;
    }

    async fn destroy(&self, _: &Context, jobs: Vec<Job<DestroyRequest, ()>>) {
        answer_each(jobs, |request, reporter| self.destroy_one(request, reporter)).await;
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
