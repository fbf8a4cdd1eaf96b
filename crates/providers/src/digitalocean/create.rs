//! Making droplets: a request for each, and one shared poll for all.

use std::sync::Arc;
use std::time::Duration;

use poolkeeper_model::{Checkpoint, CreateRequest, Failure, Instance, Mark, Reporter};
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::api::{accepted, reason};
use super::droplet::Droplet;
use super::offer::{Placement, Recipe};
use super::{DigitalOceanProvider, FIRST_PAUSE, LISTING_LAG, tags};
use crate::http::Sending;
use crate::obstacle::Obstacle;
use crate::polling::Polling;

const LARGEST_USER_DATA: usize = 64 << 10;
const BOOT_LIMIT: Duration = Duration::from_mins(15);
/// Only a droplet's actions tell of a failed create. They are read at every sixth poll.
const POLLS_PER_ACTION_CHECK: u32 = 6;

/// Looked up once for each shape in a batch, and only if a droplet is to be made.
type Order = OnceCell<Result<(Arc<Placement>, Recipe), Obstacle>>;

#[derive(Deserialize)]
struct Action {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

impl DigitalOceanProvider {
    pub(super) async fn create_one(
        &self,
        request: CreateRequest,
        order: Arc<Order>,
        reporter: Arc<dyn Reporter>,
    ) -> Result<Instance, Failure> {
        if let Some(id) = &request.resume
            && let Some(begun) = self.recorded(&request.mark.cluster, id).await?
        {
            begun.check_mark(&request.mark)?;
            return self.await_active(begun, &request.mark, &*reporter).await;
        }
        let look_up = async || Ok((self.placement().await?, self.recipe(&request.shape).await?));
        let (placement, recipe) = order.get_or_init(look_up).await.clone()?;
        let droplet = self.order(&request, &placement, &recipe).await?;
        let stored = reporter.checkpoint(Checkpoint::ProviderId(droplet.id.to_string())).await;
        stored.map_err(|failure| Failure::unknown(failure.message))?;
        self.await_active(droplet, &request.mark, &*reporter).await
    }

    async fn order(
        &self,
        request: &CreateRequest,
        placement: &Placement,
        recipe: &Recipe,
    ) -> Result<Droplet, Failure> {
        let mark =
            [tags::of_cluster(&request.mark.cluster)?, tags::of_machine(&request.mark.machine)?];
        let mut body = json!({
            "name": request.name,
            "region": self.config.region,
            "size": recipe.size.slug,
            "image": recipe.image.id,
            "ssh_keys": placement.ssh_keys,
            "tags": mark.iter().chain(&self.config.tags).collect::<Vec<_>>(),
        });
        if let Some(vpc) = &placement.vpc {
            body["vpc_uuid"] = json!(vpc);
        }
        if let Some(data) = request.user_data.as_ref().map(ExposeSecret::expose_secret) {
            if data.len() > LARGEST_USER_DATA {
                return Err(Failure::refused(format!(
                    "the user data has {} bytes, and DigitalOcean takes 64 KiB; move some of what \
                     the joiner installs into the image",
                    data.len()
                )));
            }
            body["user_data"] = json!(data);
        }
        let answer = self.api.send(Method::POST, &["droplets"], &[], Some(&body), Sending::Once);
        let answer = answer.await?;
        let why = reason(&answer);
        if answer.status.is_client_error() && why.to_lowercase().contains(" limit") {
            return Err(Failure::out_of_quota(format!(
                "DigitalOcean says: {why}; shrink another pool, or have the team's limit raised"
            )));
        }
        accepted(answer)?.field("droplet")
    }

    async fn await_active(
        &self,
        mut droplet: Droplet,
        mark: &Mark,
        reporter: &dyn Reporter,
    ) -> Result<Instance, Failure> {
        let id = droplet.id.to_string();
        reporter.progress(&format!("waiting for droplet {id} to start"));
        let (mut polling, mut polls) = (Polling::begin(FIRST_PAUSE), 0);
        loop {
            let instance = droplet.instance(&self.config);
            let is_addressed =
                instance.host.as_ref().is_some_and(|host| host.node_address.is_some());
            match droplet.status.as_str() {
                "active" if is_addressed => return droplet.check_mark(mark).map(|()| instance),
                "off" if polling.has_taken(LISTING_LAG.0) => {
                    return Err(Failure::blocked(format!(
                        "droplet {id} is powered off; to go on, run: doctl compute droplet-action \
                         power-on {id}"
                    )));
                }
                "new" if polls % POLLS_PER_ACTION_CHECK == 3 && self.has_failed(&id).await? => {
                    self.delete(&droplet, &mark.cluster).await?;
                    return Err(Failure::try_later(format!(
                        "DigitalOcean failed to make droplet {id} and gives no reason; it was deleted"
                    )));
                }
                status if polling.has_taken(BOOT_LIMIT) => {
                    return Err(Failure::blocked(format!(
                        "droplet {id} is {status} and lacks an address after {} minutes; look at it \
                         in the control panel, then run: poolkeeper apply",
                        BOOT_LIMIT.as_secs() / 60
                    )));
                }
                _ => polls += 1,
            }
            let since = Instant::now();
            polling.pause().await;
            let seen = match self.marked_since(&mark.cluster, since).await?.get(&droplet.id) {
                Some(listed) => Some(listed.clone()),
                None => self.droplet(&id).await?,
            };
            match seen {
                Some(seen) => droplet = seen,
                None if polling.has_taken(LISTING_LAG.0) => {
                    let text = format!("droplet {id} vanished as it was made");
                    return Err(Failure::try_later(text));
                }
                // A new droplet can be unknown even by its ID for a moment.
                None => {}
            }
        }
    }

    async fn has_failed(&self, id: &str) -> Result<bool, Failure> {
        let actions: Option<Vec<Action>> =
            self.api.find(&["droplets", id, "actions"], "actions").await?;
        let is_failure = |action: &Action| action.kind == "create" && action.status == "errored";
        Ok(actions.iter().flatten().any(is_failure))
    }
}
