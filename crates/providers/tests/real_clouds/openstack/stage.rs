//! A fresh project behind a proxy, and providers for it.

use std::time::{Duration, Instant};

use poolkeeper_lab::openstack::{self, Cloud, FLAVOR, IMAGE, NETWORK, Project, Quotas, Service};
use poolkeeper_lab::proxy::{Proxy, Seen};
use poolkeeper_model::{
    Context, CreateRequest, DestroyRequest, Failure, Finding, Instance, MachineShape, Orders,
    Presence, Provider,
};
use poolkeeper_providers::conformance;
use poolkeeper_providers::openstack::{Environment, OpenStackProvider};
use serde_json::{Value, json};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_mins(5);

pub struct Stage {
    pub cloud: &'static Cloud,
    pub project: Project,
    pub proxy: Proxy,
    pub context: Context,
    pub folder: TempDir,
}

/// A provider, working for the stage's cluster.
pub struct Driver<'a> {
    pub provider: OpenStackProvider,
    context: &'a Context,
}

pub fn id(item: &Value) -> String {
    item["id"].as_str().unwrap().to_owned()
}

pub fn is_login(seen: &Seen) -> bool {
    seen.path.ends_with("/auth/tokens")
}

pub fn is_launch(seen: &Seen) -> bool {
    seen.method == "POST" && seen.path.ends_with("/servers")
}

pub fn shape(flavor: &str, boot_volume_gib: Option<u32>) -> MachineShape {
    MachineShape { flavor: Some(flavor.into()), image: None, boot_volume_gib }
}

pub async fn until<F: Future<Output = bool>>(what: &str, holds: impl Fn() -> F) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

impl Stage {
    pub async fn new() -> Self {
        let cloud = openstack::shared();
        let stage = Self {
            cloud,
            project: cloud.project(Quotas::default()).await.unwrap(),
            proxy: Proxy::start(&cloud.origins()).unwrap(),
            context: crate::context(),
            folder: TempDir::new().unwrap(),
        };
        stage.write("clouds.yaml", &stage.clouds_yaml());
        stage
    }

    pub fn auth_url(&self) -> String {
        self.proxy.through(&self.cloud.auth_url())
    }

    pub fn clouds_yaml(&self) -> String {
        self.project.clouds_yaml(&self.auth_url())
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    /// With these settings over the lab's own.
    pub fn provider_with(&self, settings: Value) -> Driver<'_> {
        self.provider_in(merged(json!({"cloudsFile": "clouds.yaml"}), settings), &[])
    }

    pub fn provider_in(&self, settings: Value, variables: &[(&str, &str)]) -> Driver<'_> {
        let settings =
            merged(json!({"network": NETWORK, "flavor": FLAVOR, "image": IMAGE}), settings);
        let variables = variables.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        let environment = Environment { variables, folders: Vec::new() };
        let config = serde_json::from_value(settings).unwrap();
        let provider = OpenStackProvider::with_environment(config, self.folder.path(), environment);
        Driver { provider, context: &self.context }
    }

    pub fn requests(&self, shape: &MachineShape, count: usize) -> Vec<CreateRequest> {
        conformance::requests(&self.context, shape, count)
    }

    pub fn count(&self, matches: impl Fn(&Seen) -> bool) -> usize {
        self.proxy.seen().iter().filter(|seen| matches(seen)).count()
    }

    pub async fn get(&self, service: Service, path: &str) -> Value {
        self.project.member().get(service, path).await.unwrap()
    }

    pub async fn post(&self, service: Service, path: &str, body: Value) -> Value {
        self.project.member().post(service, path, body).await.unwrap()
    }

    pub async fn server(&self, id: &str) -> Value {
        self.get(Service::Compute, &format!("/servers/{id}")).await["server"].take()
    }

    pub async fn act(&self, id: &str, action: &str) {
        self.post(Service::Compute, &format!("/servers/{id}/action"), json!({action: null})).await;
    }

    pub async fn network_id(&self, name: &str) -> String {
        id(&self.get(Service::Network, &format!("/v2.0/networks?name={name}")).await["networks"][0])
    }

    pub async fn image_id(&self) -> String {
        id(&self.get(Service::Image, &format!("/v2/images?name={IMAGE}")).await["images"][0])
    }

    /// Made as a person would, and ACTIVE.
    pub async fn server_by_hand(&self, fields: Value) -> Value {
        let flavors =
            self.project.member().list(Service::Compute, "/flavors", "flavors").await.unwrap();
        let plain = json!({
            "flavorRef": flavors.iter().find(|flavor| flavor["name"] == FLAVOR).unwrap()["id"],
            "imageRef": self.image_id().await,
            "networks": [{"uuid": self.network_id(NETWORK).await}],
        });
        let made =
            self.post(Service::Compute, "/servers", json!({"server": merged(plain, fields)})).await;
        let id = id(&made["server"]);
        until("the server is active", || async { self.server(&id).await["status"] == "ACTIVE" })
            .await;
        self.server(&id).await
    }

    /// Attaches a new volume as the CSI driver does, but nameless, and returns its ID.
    pub async fn attach_volume(&self, server: &str) -> String {
        let volume = id(&self
            .post(Service::Volume, "/volumes", json!({"volume": {"size": 1}}))
            .await["volume"]);
        let path = format!("/volumes/{volume}");
        let is = async |status: &str| {
            self.get(Service::Volume, &path).await["volume"]["status"] == status
        };
        until("the volume is made", || is("available")).await;
        let attachment = json!({"volumeAttachment": {"volumeId": volume}});
        self.post(
            Service::Compute,
            &format!("/servers/{server}/os-volume_attachments"),
            attachment,
        )
        .await;
        until("the volume is attached", || is("in-use")).await;
        volume
    }

    /// How many servers, ports, volumes and floating IPs the project has.
    pub async fn stock(&self) -> [usize; 4] {
        let project = &self.project;
        let all = tokio::try_join!(
            project.servers(),
            project.ports(),
            project.volumes(),
            project.floating_ips()
        )
        .unwrap();
        [all.0.len(), all.1.len(), all.2.len(), all.3.len()]
    }
}

impl Driver<'_> {
    pub async fn create(&self, requests: &[CreateRequest]) -> Vec<Result<Instance, Failure>> {
        conformance::create(&self.provider, self.context, requests.to_vec()).await
    }

    pub async fn make(&self, requests: &[CreateRequest]) -> Vec<Instance> {
        self.create(requests).await.into_iter().map(Result::unwrap).collect()
    }

    pub async fn destroy(&self, instances: &[Instance]) -> Result<(), Failure> {
        let results = conformance::destroy(&self.provider, self.context, doomed(instances)).await;
        results.into_iter().collect()
    }

    pub async fn list(&self) -> Result<Vec<Instance>, Failure> {
        Ok(self.provider.list(self.context).await?.instances)
    }

    pub async fn inspect(&self, id: &str) -> Presence {
        self.provider.inspect(self.context, &[id.to_owned()]).await.remove(0)
    }

    pub async fn preflight(&self, create: &[CreateRequest], destroy: &[Instance]) -> Vec<Finding> {
        let orders = Orders { create: create.to_vec(), destroy: doomed(destroy) };
        self.provider.preflight(self.context, &orders).await.unwrap()
    }
}

fn doomed(instances: &[Instance]) -> Vec<DestroyRequest> {
    let request = |instance: &Instance| DestroyRequest {
        id: instance.id.clone(),
        mark: instance.mark.clone().unwrap(),
    };
    instances.iter().map(request).collect()
}
