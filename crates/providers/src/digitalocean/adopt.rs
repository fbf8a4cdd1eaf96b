//! Taking over a droplet that somebody else made.

use poolkeeper_model::{AdoptRequest, Adoption, Candidate, Failure, Instance, MachineShape, names};
use reqwest::Method;
use serde_json::{Value, json};

use super::api::accepted;
use super::droplet::Droplet;
use super::{DigitalOceanProvider, tags};
use crate::http::Sending;

impl DigitalOceanProvider {
    pub(super) async fn find_adoption(&self, request: &AdoptRequest) -> Result<Adoption, Failure> {
        let droplet = self.choose(request).await?;
        let cluster = tags::of_cluster(&request.mark.cluster)?;
        let machine = tags::of_machine(&request.mark.machine)?;
        let mut changes = vec![
            format!("tag droplet {} with {cluster} and {machine}", droplet.id),
            "when the node is removed, the droplet is deleted with its disk; its snapshots stay"
                .to_owned(),
        ];
        if let volumes @ 1.. = droplet.volume_ids.as_ref().map_or(0, Vec::len) {
            changes
                .push(format!("its {} will be detached and kept", names::count(volumes, "volume")));
        }
        let image = droplet.image.as_ref().and_then(|image| {
            let slug = image.slug.clone().filter(|slug| !slug.is_empty());
            slug.or(image.id.map(|id| id.to_string()))
        });
        let shape =
            MachineShape { flavor: droplet.size_slug.clone(), image, boot_volume_gib: None };
        Ok(Adoption { instance: droplet.instance(&self.config), shape, changes })
    }

    /// The cluster's tag goes on last, so that a droplet whose tagging was interrupted is not
    /// listed as the cluster's.
    pub(super) async fn take_over(&self, request: &AdoptRequest) -> Result<Instance, Failure> {
        let droplet = self.choose(request).await?;
        let (id, present) = (droplet.id.to_string(), droplet.tags());
        let mark =
            [tags::of_machine(&request.mark.machine)?, tags::of_cluster(&request.mark.cluster)?];
        let resources = json!({"resources": [{"resource_id": id, "resource_type": "droplet"}]});
        for old in present.iter().filter(|tag| tags::names_a_machine(tag) && **tag != mark[0]) {
            self.change(Method::DELETE, &["tags", old, "resources"], &resources).await?;
            self.delete_if_empty(old).await?;
        }
        for tag in mark.iter().filter(|tag| !present.contains(tag)) {
            if self.api.find::<Value>(&["tags", tag], "tag").await?.is_none() {
                self.change(Method::POST, &["tags"], &json!({"name": tag})).await?;
            }
            self.change(Method::POST, &["tags", tag, "resources"], &resources).await?;
        }
        let marked = self.droplet(&id).await?.map(|droplet| droplet.instance(&self.config));
        marked.filter(|instance| instance.mark.as_ref() == Some(&request.mark)).ok_or_else(|| {
            Failure::try_later(format!("droplet {id} does not show its new tags; adopt it again"))
        })
    }

    async fn change(&self, method: Method, path: &[&str], body: &Value) -> Result<(), Failure> {
        accepted(self.api.send(method, path, &[], Some(body), Sending::Repeatable).await?).map(drop)
    }

    async fn choose(&self, request: &AdoptRequest) -> Result<Droplet, Failure> {
        let mut droplets = self.droplets(&[]).await?;
        let candidate = |droplet: &Droplet| Candidate {
            instance: droplet.instance(&self.config),
            addresses: droplet.addresses(),
        };
        let candidates: Vec<Candidate> = droplets.values().map(candidate).collect();
        let id = &request.choose(&candidates)?.instance.id;
        let chosen = id.parse().ok().and_then(|id| droplets.remove(&id));
        let droplet =
            chosen.ok_or_else(|| Failure::refused(format!("there is no droplet {id}")))?;
        if droplet.tags().iter().any(|tag| tag == "k8s:worker") {
            return Err(Failure::refused(format!(
                "droplet {id} has the tag k8s:worker, so DigitalOcean Kubernetes manages it; resize \
                 its node pool there"
            )));
        }
        Ok(droplet)
    }
}
