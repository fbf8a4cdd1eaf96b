//! Taking over the server behind an imported Node.

use poolkeeper_model::{AdoptRequest, Adoption, Candidate, Failure, Instance, MachineShape};
use reqwest::Method;
use serde_json::json;

use super::OpenStackProvider;
use super::server::{Server, marking, tag};
use super::service::Service::Compute;
use super::volumes::Volume;

impl OpenStackProvider {
    async fn choose(&self, request: &AdoptRequest) -> Result<(Server, Instance), Failure> {
        let mut servers: Vec<Server> =
            self.session.get(Compute, &["servers", "detail"]).list("servers").await?;
        servers.retain(|server| !server.is_going());
        let mut candidates = Vec::new();
        for server in &servers {
            let addresses = server.addresses.values().flatten();
            let addresses = addresses.map(|address| address.addr.to_string()).collect();
            candidates.push(Candidate { instance: self.instance(server, None).await?, addresses });
        }
        let instance = request.choose(&candidates)?.instance.clone();
        let gone = || Failure::refused(format!("the server {} has just been deleted", instance.id));
        let server = self.server(&instance.id).await?.ok_or_else(gone)?;
        if server.mark().as_ref() != Some(&request.mark) {
            server.check_unlocked()?;
        }
        Ok((server, instance))
    }

    pub(super) async fn find_adoption(&self, request: &AdoptRequest) -> Result<Adoption, Failure> {
        let (server, instance) = self.choose(request).await?;
        let (mut goes, mut stays) = (vec!["the ports that Nova made".to_owned()], Vec::new());
        let mut boot = None;
        for attached in &server.volumes {
            let Some(volume) = self.volume(&attached.id).await? else { continue };
            let name = if volume.name.is_empty() { &volume.id } else { &volume.name };
            let list = if attached.delete_on_termination { &mut goes } else { &mut stays };
            list.push(format!("the volume {name} ({} GiB)", volume.size));
            if server.image["id"].is_null() && volume.volume_image_metadata.is_object() {
                boot.get_or_insert(volume);
            }
        }
        let own = self.own_floating_ips(&server).await?;
        for port in self.ports(&server.id).await? {
            let floating = self.floating_ips("port_id", &port.id).await?.into_iter();
            let bound = floating.filter(|floating| floating.port_id.as_ref() == Some(&port.id));
            for address in bound.map(|floating| floating.address) {
                let is_own = own.iter().any(|floating| floating.address == address);
                let list = if is_own { &mut goes } else { &mut stays };
                list.push(format!("the floating IP {address}"));
            }
        }
        stays.push("any port that was made beforehand".to_owned());
        let Server { name, id, .. } = &server;
        let changes = vec![
            format!("tag the server {name} ({id}), and put the mark in its metadata"),
            format!("deleted with the server, when it is removed: {}", goes.join(", ")),
            format!("kept then: {}", stays.join(", ")),
            "if Terraform or Heat made the server, take it out of there, or it is made again"
                .into(),
        ];
        let shape = self.shape_of(&server, boot, &request.shape).await;
        Ok(Adoption { instance, shape, changes })
    }

    /// An image that the pool asks for keeps the pool's spelling, so that the node is not outdated.
    async fn shape_of(
        &self,
        server: &Server,
        boot: Option<Volume>,
        pool: &MachineShape,
    ) -> MachineShape {
        let from_volume =
            boot.as_ref().and_then(|volume| volume.volume_image_metadata["image_id"].as_str());
        let image = match server.image["id"].as_str().or(from_volume) {
            Some(id) if pool.image.as_deref() == Some(id) => pool.image.clone(),
            Some(id) => Some(self.image_name(id).await.unwrap_or_else(|| id.to_owned())),
            None => None,
        };
        MachineShape {
            flavor: server.flavor["original_name"].as_str().map(str::to_owned),
            image,
            boot_volume_gib: boot.map(|volume| volume.size),
        }
    }

    /// The tag goes first: alone it means nothing, whereas a mark without it would not be listed.
    pub(super) async fn take_over(&self, request: &AdoptRequest) -> Result<Instance, Failure> {
        let (server, instance) = self.choose(request).await?;
        let tag = tag(&request.mark.cluster);
        let path = ["servers", &server.id, "tags", &tag];
        self.session.call(Method::PUT, Compute, &path).send().await?;
        if server.mark().as_ref() != Some(&request.mark) {
            self.update_floating_ip_marks(&server, &request.mark).await?;
            let metadata = json!({"metadata": marking(&request.mark, &request.pool)});
            let path = ["servers", &server.id, "metadata"];
            self.session.post(Compute, &path, metadata).send().await?;
        }
        Ok(Instance { mark: Some(request.mark.clone()), ..instance })
    }
}
