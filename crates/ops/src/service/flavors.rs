//! What each provider offers, for a form to choose from.

use std::sync::Arc;

use poolkeeper_model::Flavor;
use schemars::JsonSchema;
use serde::Serialize;

use super::Service;
use crate::Result;

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderFlavors {
    pub provider: String,
    /// Null where any name will do, or the provider did not answer.
    pub flavors: Option<Vec<FlavorView>>,
    pub default_flavor: Option<String>,
    pub default_image: Option<String>,
    pub error: Option<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlavorView {
    pub name: String,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub gpus: u64,
    /// In US dollars.
    pub monthly_price: Option<f64>,
}

impl Service {
    pub async fn flavors(self: &Arc<Self>) -> Result<Vec<ProviderFlavors>> {
        self.detached(flavors).await
    }
}

async fn flavors(service: &Service) -> Result<Vec<ProviderFlavors>> {
    let mut session = service.session().await?;
    session.observe(service.site.backends.providers.keys().cloned().collect()).await;
    let view = |(name, Flavor { resources, monthly_price }): (&String, &Flavor)| FlavorView {
        name: name.clone(),
        cpu_millis: resources.cpu_millis,
        memory_bytes: resources.memory_bytes,
        gpus: resources.gpus,
        monthly_price: monthly_price.map(|cents| f64::from(cents) / 100.0),
    };
    let providers = session.snapshot.site.providers.iter().map(|(name, provider)| {
        let catalog = provider.answer().map(|answer| answer.catalog.clone()).unwrap_or_default();
        ProviderFlavors {
            provider: name.clone(),
            flavors: catalog.flavors.map(|flavors| flavors.iter().map(view).collect()),
            default_flavor: catalog.default_flavor,
            default_image: catalog.default_image,
            error: provider.observed.clone().and_then(|answer| Some(answer.err()?.message)),
        }
    });
    Ok(providers.collect())
}
