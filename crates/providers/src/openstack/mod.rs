//! The `openstack` provider.

use std::path::Path;

use async_trait::async_trait;
use poolkeeper_model::{
    Catalog, Context, CreateRequest, DestroyRequest, Failure, Instance, Job, Listing, Presence,
    Problem, Provider, ProviderTraits,
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Config {}

impl Config {
    pub fn problems(&self) -> Vec<Problem> {
        vec![Problem::at(&[], "this provider is not built yet")]
    }
}

pub struct OpenStackProvider;

impl OpenStackProvider {
    /// Touches no file and contacts nothing. Relative paths start at `base`, the site file's folder.
    pub fn new(_config: Config, _base: &Path) -> Self {
        Self
    }
}

#[async_trait]
impl Provider for OpenStackProvider {
    fn traits(&self) -> ProviderTraits {
        ProviderTraits::default()
    }
    async fn catalog(&self, _: &Context) -> Result<Catalog, Failure> {
        Err(Failure::refused("not built yet"))
    }
    async fn list(&self, _: &Context) -> Result<Listing, Failure> {
        Err(Failure::refused("not built yet"))
    }
    async fn inspect(&self, _: &Context, _: &[String]) -> Vec<Presence> {
        Vec::new()
    }
    async fn create(&self, _: &Context, _: Vec<Job<CreateRequest, Instance>>) {}
    async fn destroy(&self, _: &Context, _: Vec<Job<DestroyRequest, ()>>) {}
}
