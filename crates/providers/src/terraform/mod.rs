//! The `terraform` provider: machines are entries in a file of variables in the operator's own root
//! module. Each change is planned, held to what was asked, and only then applied.

mod address;
mod adopt;
mod change;
mod config;
mod create;
mod destroy;
mod edit;
mod gate;
mod journal;
mod log;
mod machines;
mod plan;
mod preflight;
mod root;
mod run;
pub mod scaffold;
mod scratch;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use poolkeeper_model::{
    AdoptRequest, Adoption, Batching, Catalog, Context, CreateRequest, DestroyRequest, Failure,
    Finding, Instance, Job, Listing, Orders, Presence, Provider, ProviderTraits, Reporter,
};
use tokio::sync::{Mutex, OnceCell};

pub use self::config::{Config, ListedFlavor};
use self::root::Root;
use self::survey::Survey;
use crate::batch::fail_all;

/// The name of both the variable and the output.
const MACHINES: &str = "poolkeeper_machines";
const USER_DATA: &str = "poolkeeper_user_data";

type Surveyed = Result<Arc<Survey>, Failure>;

pub struct TerraformProvider {
    config: Config,
    base: PathBuf,
    root: OnceCell<Root>,
    /// The last survey, and when it began.
    latest: Mutex<Option<(Instant, Surveyed)>>,
}

impl TerraformProvider {
    /// Touches no file and contacts nothing. Relative paths start at `base`, the site file's folder.
    pub fn new(config: Config, base: &Path) -> Self {
        Self { config, base: base.to_owned(), root: OnceCell::new(), latest: Mutex::default() }
    }

    async fn root(&self) -> Result<&Root, Failure> {
        self.root.get_or_try_init(async || Root::open(self.config.clone(), &self.base)).await
    }

    /// One that began after this call did. Each refreshes the whole root, so callers share it.
    async fn survey(&self) -> Surveyed {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some((_, survey)) = latest.as_ref().filter(|(began, _)| *began > asked) {
            return survey.clone();
        }
        // The steps of a batch ask within moments of each other.
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        let root = self.root().await?;
        let began = Instant::now();
        let was_changing = root.journal().is_attended();
        let survey = root.survey().await.map(Arc::new).map_err(|failure| {
            // A state that is being written may not be readable.
            let is_changing = was_changing || root.journal().is_attended();
            if is_changing { Failure::try_later(failure.message) } else { failure }
        });
        *latest = Some((began, survey.clone()));
        survey
    }
}

#[async_trait]
impl Provider for TerraformProvider {
    fn traits(&self) -> ProviderTraits {
        ProviderTraits { batching: Batching::Exclusive, ..ProviderTraits::default() }
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, Failure> {
        Ok(self.config.catalog())
    }

    async fn list(&self, context: &Context) -> Result<Listing, Failure> {
        let is_ours = |instance: &&Instance| {
            instance.mark.iter().any(|mark| mark.cluster == context.cluster.uid)
        };
        let instances = self.survey().await?.found.values().filter(is_ours).cloned().collect();
        Ok(Listing { instances, ..Listing::default() })
    }

    async fn inspect(&self, _: &Context, ids: &[String]) -> Vec<Presence> {
        let seen = async { Ok::<_, Failure>((self.root().await?, self.survey().await?)) }.await;
        let presence = |id: &String| match &seen {
            Ok((root, survey)) => root.presence(survey, id),
            Err(failure) => Presence::Unknown(failure.message.clone()),
        };
        ids.iter().map(presence).collect()
    }

    async fn preflight(&self, context: &Context, orders: &Orders) -> Result<Vec<Finding>, Failure> {
        self.root().await?.preflight(context, orders).await
    }

    async fn create(&self, context: &Context, jobs: Vec<Job<CreateRequest, Instance>>) {
        match self.root().await {
            Ok(root) => root.create(context, jobs).await,
            Err(failure) => fail_all(jobs, &failure),
        }
    }

    async fn destroy(&self, _: &Context, jobs: Vec<Job<DestroyRequest, ()>>) {
        match self.root().await {
            Ok(root) => root.destroy(jobs).await,
            Err(failure) => fail_all(jobs, &failure),
        }
    }

    async fn locate(&self, _: &Context, request: &AdoptRequest) -> Result<Adoption, Failure> {
        self.root().await?.locate(request).await
    }

    async fn adopt(
        &self,
        _: &Context,
        request: &AdoptRequest,
        reporter: &dyn Reporter,
    ) -> Result<Instance, Failure> {
        self.root().await?.adopt(request, reporter).await
    }
}
