//! What stands in the way of a plan.

use std::collections::BTreeMap;

use poolkeeper_model::{CreateRequest, Failure, Finding, FindingKind, Orders};
use reqwest::StatusCode;
use serde::Deserialize;

use super::DigitalOceanProvider;
use super::api::accepted;
use crate::quota::{self, Quota};

/// The object of findings that concern every pool. No pool can have this name.
const EVERY_POOL: &str = "DigitalOcean";

#[derive(Deserialize)]
struct Account {
    droplet_limit: u64,
    status: String,
    status_message: String,
}

#[derive(Deserialize)]
struct Count {
    total: u64,
}

impl DigitalOceanProvider {
    pub(super) async fn findings(&self, orders: &Orders) -> Result<Vec<Finding>, Failure> {
        // A VPC or a key that has gone must not keep a pool from shrinking.
        if orders.create.is_empty() && !orders.is_empty() {
            return Ok(Vec::new());
        }
        if let Err(obstacle) = self.placement().await {
            return Ok(vec![obstacle.blocker(FindingKind::ProviderUnready, EVERY_POOL)?]);
        }
        let mut findings = self.check_account(&orders.create).await?;
        if self.config.ssh_keys.is_empty() {
            let text = "with no sshKeys, DigitalOcean mails each droplet's root password, and SSH \
                        cannot log in; name a key in the site file";
            findings.push(Finding::warning(FindingKind::ProviderUnready, EVERY_POOL, text));
        }
        if orders.is_empty() {
            findings.extend(self.check_defaults().await?);
        }
        let pools: BTreeMap<&str, _> =
            orders.create.iter().map(|request| (request.pool.as_str(), &request.shape)).collect();
        for (pool, shape) in pools {
            match self.recipe(shape).await {
                Err(obstacle) => findings.push(obstacle.blocker(FindingKind::UnknownShape, pool)?),
                Ok(recipe) if shape.boot_volume_gib.is_some_and(|gib| gib != recipe.size.disk) => {
                    let text = format!(
                        "bootVolumeGiB has no effect, as a droplet's disk comes with its size: {} \
                         has {} GiB; leave it out",
                        recipe.size.slug, recipe.size.disk
                    );
                    findings.push(Finding::warning(FindingKind::UnknownShape, pool, text));
                }
                Ok(_) => {}
            }
        }
        Ok(findings)
    }

    async fn check_defaults(&self) -> Result<Vec<Finding>, Failure> {
        let mut obstacles = Vec::new();
        if let Some(flavor) = &self.config.flavor {
            obstacles.extend(self.size(flavor).await.err());
        }
        if let Some(image) = &self.config.image {
            obstacles.extend(self.image(image).await.err());
        }
        let kind = FindingKind::ProviderUnready;
        obstacles.into_iter().map(|obstacle| obstacle.blocker(kind, EVERY_POOL)).collect()
    }

    async fn check_account(&self, requests: &[CreateRequest]) -> Result<Vec<Finding>, Failure> {
        let answer = self.api.get(&["account"], &[]).await?;
        if answer.status == StatusCode::FORBIDDEN {
            let text = "the droplet limit cannot be checked; give the token the scope account:read";
            return Ok(vec![Finding::warning(FindingKind::Quota, EVERY_POOL, text)]);
        }
        let account: Account = accepted(answer)?.field("account")?;
        if account.status == "locked" {
            let text = format!(
                "the account is locked ({}); see DigitalOcean's control panel",
                account.status_message
            );
            return Ok(vec![Finding::blocker(FindingKind::ProviderUnready, EVERY_POOL, text)]);
        } else if requests.is_empty() {
            return Ok(Vec::new());
        }
        let mut used = 0u64;
        for kind in ["droplets", "gpus"] {
            let answer = self.api.get(&["droplets"], &[("type", kind), ("per_page", "1")]).await?;
            used = used.saturating_add(accepted(answer)?.field::<Count>("meta")?.total);
        }
        let limit = Quota { unit: "droplets", limit: account.droplet_limit, used };
        Ok(quota::check(&[limit], requests, |_, _| 1))
    }
}
