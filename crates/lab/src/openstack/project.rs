//! An OpenStack project for one test, with its own user and quotas.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::try_join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::Service::{Compute, Identity, Network, Volume};
use super::api::{Api, Login, Service};
use super::{CLOUD, KEY_PAIR, REGION, SECURITY_GROUP};

/// No guest boots, so nobody needs its private half.
const PUBLIC_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIC4f4UM8luq9nxtPFEGtnqbwE+0+LVXEqqsEgo2PrlEu lab";
const CLEAR_LIMIT: Duration = Duration::from_mins(10);

/// A project's limits, where -1 is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quotas {
    pub servers: i64,
    pub cores: i64,
    pub ram_mb: i64,
    pub ports: i64,
    pub volumes: i64,
    pub gigabytes: i64,
    pub floating_ips: i64,
}

impl Quotas {
    /// Room for so many `large` servers, each with two ports, a volume and a floating IP.
    pub fn servers(count: i64) -> Quotas {
        let times = |each: i64| if count < 0 { -1 } else { count.saturating_mul(each) };
        Quotas {
            servers: times(1),
            cores: times(8),
            ram_mb: times(16384),
            ports: times(2),
            volumes: times(1),
            gigabytes: times(100),
            floating_ips: times(1),
        }
    }
}

impl Default for Quotas {
    fn default() -> Quotas {
        Quotas::servers(40)
    }
}

/// The project and its user are in the domain `Default`.
#[derive(Clone)]
pub struct Project {
    pub id: String,
    pub name: String,
    pub user: String,
    pub user_id: String,
    pub password: String,
    admin: Api,
    member: Api,
}

impl Project {
    pub(super) async fn create(admin: Api, quotas: Quotas) -> Result<Project> {
        let name = format!("lab-{:08x}", rand::random::<u32>());
        let user = format!("{name}-member");
        let password = format!("pw{:032x}", rand::random::<u128>());
        let made = json!({"project": {"name": name, "domain_id": "default"}});
        let id = id_of(&admin.post(Identity, "/projects", made).await?["project"])?;
        let made = json!({"user": {"name": user, "password": password, "domain_id": "default"}});
        let user_id = id_of(&admin.post(Identity, "/users", made).await?["user"])?;
        let role = id_of(&admin.get(Identity, "/roles?name=member").await?["roles"][0])?;
        let grant = format!("/projects/{id}/users/{user_id}/roles/{role}");
        admin.put(Identity, &grant, json!({})).await?;

        let login = Login { user: user.clone(), password: password.clone(), project: name.clone() };
        let member = admin.as_user(login);
        let project = Project { id, name, user, user_id, password, admin, member };
        let key = json!({"keypair": {"name": KEY_PAIR, "public_key": PUBLIC_KEY}});
        let group = json!({"security_group": {"name": SECURITY_GROUP}});
        tokio::try_join!(
            project.set_quotas(quotas),
            project.member.post(Compute, "/os-keypairs", key),
            project.member.post(Network, "/v2.0/security-groups", group),
        )?;
        Ok(project)
    }

    /// Requests as the project's own user, whose role is `member`.
    pub fn member(&self) -> &Api {
        &self.member
    }

    /// A `clouds.yaml` with one cloud, [`CLOUD`], whose Keystone is reached at `auth_url`.
    pub fn clouds_yaml(&self, auth_url: &str) -> String {
        let Project { name, user, password, .. } = self;
        format!(
            "clouds:
  {CLOUD}:
    auth:
      auth_url: {auth_url}
      username: {user}
      password: {password}
      project_name: {name}
      user_domain_name: Default
      project_domain_name: Default
    region_name: {REGION}
    identity_api_version: 3
"
        )
    }

    /// Sets the limits, even below what is in use.
    pub async fn set_quotas(&self, quotas: Quotas) -> Result<()> {
        let Quotas { servers, cores, ram_mb, ports, volumes, gigabytes, floating_ips } = quotas;
        let compute = json!({"instances": servers, "cores": cores, "ram": ram_mb, "force": true});
        let network = json!({"port": ports, "floatingip": floating_ips, "force": true});
        let volume = json!({"volumes": volumes, "gigabytes": gigabytes});
        let set = format!("/os-quota-sets/{}", self.id);
        let quota = format!("/v2.0/quotas/{}", self.id);
        self.admin.put(Compute, &set, json!({"quota_set": compute})).await?;
        self.admin.put(Network, &quota, json!({"quota": network})).await?;
        self.admin.put(Volume, &set, json!({"quota_set": volume})).await?;
        Ok(())
    }

    pub async fn servers(&self) -> Result<Vec<Value>> {
        self.member.list(Compute, "/servers/detail", "servers").await
    }

    pub async fn ports(&self) -> Result<Vec<Value>> {
        self.member.list(Network, &format!("/v2.0/ports?project_id={}", self.id), "ports").await
    }

    pub async fn volumes(&self) -> Result<Vec<Value>> {
        self.member.list(Volume, "/volumes/detail", "volumes").await
    }

    pub async fn floating_ips(&self) -> Result<Vec<Value>> {
        self.member.list(Network, "/v2.0/floatingips", "floatingips").await
    }

    /// What Nova would hand to the server's guest. Only an administrator is shown it.
    pub async fn user_data(&self, server: &str) -> Result<String> {
        let found = self.admin.get(Compute, &format!("/servers/{server}")).await?;
        let encoded = found["server"]["OS-EXT-SRV-ATTR:user_data"].as_str();
        let encoded = encoded.with_context(|| format!("server {server} has no user data"))?;
        Ok(String::from_utf8(STANDARD.decode(encoded)?)?)
    }

    /// Deletes the project's floating IPs, servers, volumes and ports, and waits until they are gone.
    pub async fn clear(&self) -> Result<()> {
        self.delete_all(Network, "/v2.0/floatingips", || self.floating_ips()).await?;
        self.delete_all(Compute, "/servers", || self.servers()).await?;
        self.delete_all(Volume, "/volumes", || self.volumes()).await?;
        self.delete_all(Network, "/v2.0/ports", || self.ports()).await
    }

    async fn delete_all<F: Future<Output = Result<Vec<Value>>>>(
        &self,
        service: Service,
        path: &str,
        list: impl Fn() -> F,
    ) -> Result<()> {
        let started = Instant::now();
        loop {
            let left = list().await;
            let late = started.elapsed() > CLEAR_LIMIT;
            match left {
                Ok(left) if left.is_empty() => return Ok(()),
                Ok(left) => {
                    ensure!(!late, "{path} still has {}", Value::from(left));
                    try_join_all(left.iter().map(|item| self.delete_one(service, path, item)))
                        .await?;
                }
                Err(error) if late => return Err(error),
                // The item that marks a page may have just gone.
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// As the administrator, whom no lock stops. What is busy refuses, and is asked again later.
    async fn delete_one(&self, service: Service, path: &str, item: &Value) -> Result<()> {
        if item["OS-EXT-STS:task_state"] != "deleting" {
            let path = format!("{path}/{}", id_of(item)?);
            self.admin.request(Method::DELETE, service, &path, None).await?;
        }
        Ok(())
    }
}

fn id_of(item: &Value) -> Result<String> {
    Ok(item["id"].as_str().with_context(|| format!("no ID is in {item}"))?.to_owned())
}
