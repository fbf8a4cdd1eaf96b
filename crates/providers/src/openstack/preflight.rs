//! What would stop a plan: settings, shapes, quotas and locks.

use std::collections::BTreeSet;

use poolkeeper_model::{CreateRequest, Failure, FailureKind, Finding, FindingKind, Orders};
use serde_json::Value;

use super::OpenStackProvider;
use super::server::{POOL, Server};
use super::service::Service::{self, Compute, Network, Volume};
use super::session::Microversion;
use super::settings::Settings;
use super::shape::Shape;
use crate::quota::{self, Quota};

const SERVERS: &str = "servers";
const CORES: &str = "cores";
const MEMORY: &str = "MiB of memory";
const MEMBERS: &str = "places in the server group";
const PORTS: &str = "ports";
const FLOATING_IPS: &str = "floating IPs";
const VOLUMES: [&str; 2] = ["volumes", "volumes of that type"];
const GIGABYTES: [&str; 2] = ["GiB of volumes", "GiB of volumes of that type"];

/// A blocker about a setting. Its object has a form that no pool's name can have.
fn unready(field: &str, text: impl Into<String>) -> Finding {
    Finding::blocker(FindingKind::ProviderUnready, format!("openstack.{field}"), text)
}

impl OpenStackProvider {
    pub(super) async fn obstacles(
        &self,
        cluster: &str,
        orders: &Orders,
    ) -> Result<Vec<Finding>, Failure> {
        if orders.is_empty() {
            let (settings, defaults) =
                tokio::try_join!(self.check_settings(), self.check_defaults())?;
            return Ok([settings, defaults, self.stray_ports(cluster).await?].concat());
        }
        let servers = self.servers(cluster).await?;
        let mut findings = Vec::new();
        let is_leaving =
            |server: &&Server| orders.destroy.iter().any(|order| order.id == server.id);
        for server in servers.iter().filter(is_leaving) {
            if let Err(locked) = server.check_unlocked() {
                let pool = server.metadata.get(POOL).unwrap_or(&server.id);
                findings.push(Finding::blocker(FindingKind::Drift, pool, locked.message));
            }
        }
        // Settings that only a new server needs must not keep a pool from shrinking.
        let unmade: Vec<CreateRequest> =
            (orders.create.iter().filter(|request| !is_begun(request, &servers)))
                .map(|request| CreateRequest { resume: None, ..request.clone() })
                .collect();
        if !unmade.is_empty() {
            let (settings, room) =
                tokio::try_join!(self.check_settings(), self.check_room(&unmade))?;
            findings.extend(settings.into_iter().chain(room));
        }
        Ok(findings)
    }

    async fn check_settings(&self) -> Result<Vec<Finding>, Failure> {
        let problems = self.settings().await?.problems.into_iter();
        let mut findings: Vec<_> = problems.map(|(field, text)| unready(field, text)).collect();
        if self.config.volume_type.is_some() {
            let probe = self.session.get(Compute, &["limits"]).at(Microversion::VOLUME_TYPE);
            match probe.answer().await {
                Err(old) if old.kind == FailureKind::Refused => {
                    findings.push(unready("volumeType", old.message))
                }
                other => _ = other?,
            }
        }
        Ok(findings)
    }

    async fn check_defaults(&self) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        if let Some(flavor) = &self.config.flavor {
            findings.extend(self.flavor(flavor).await?.err().map(|text| unready("flavor", text)));
        }
        if let Some(image) = &self.config.image {
            findings.extend(self.image(image).await?.err().map(|text| unready("image", text)));
        }
        for name in self.config.gpus.keys() {
            let problem = self.flavor(name).await?.map_or_else(Some, |flavor| {
                let text = format!("{name:?} is an ID; give the flavor's name, {:?}", flavor.name);
                (flavor.name != *name).then_some(text.into())
            });
            findings.extend(problem.map(|text| unready("gpus", text)));
        }
        Ok(findings)
    }

    async fn check_room(&self, requests: &[CreateRequest]) -> Result<Vec<Finding>, Failure> {
        let (mut shapes, mut sound, mut findings) = (Vec::new(), Vec::new(), BTreeSet::new());
        for request in requests {
            match self.shape(&request.shape).await? {
                Ok(shape) => {
                    shapes.push((&request.shape, shape));
                    sound.push(request.clone());
                }
                Err(text) => {
                    let pool = &request.pool;
                    findings.insert(Finding::blocker(FindingKind::UnknownShape, pool, text));
                }
            }
        }
        if !sound.is_empty() {
            let with_volumes = shapes.iter().any(|(_, shape)| shape.volume_gib.is_some());
            let quotas = self.quotas(&self.settings().await?, with_volumes).await?;
            findings.extend(quota::check(&quotas, &sound, |request, unit| {
                let shape = shapes.iter().find(|(known, _)| **known == request.shape);
                shape.map_or(0, |(_, shape)| match unit {
                    PORTS => 1 + self.config.extra_networks.len() as u64,
                    _ => need(shape, unit),
                })
            }));
        }
        Ok(findings.into_iter().collect())
    }

    /// Those that have a limit and can be read.
    async fn quotas(&self, settings: &Settings, with_volumes: bool) -> Result<Vec<Quota>, Failure> {
        let project = self.session.project_id().await?;
        let read = async |service: Service, path: &[&str], key| {
            let mut call = self.session.get(service, path);
            match service {
                Volume if !with_volumes => return Value::Null,
                Volume => call = call.with("usage", "true"),
                _ => {}
            }
            call.read::<Value>(key).await.unwrap_or_default()
        };
        let paths = (["quotas", &project, "details"], ["os-quota-sets", &project]);
        let (nova, neutron, cinder, group) = tokio::join!(
            read(Compute, &["limits"], "limits"),
            read(Network, &paths.0, "quota"),
            read(Volume, &paths.1, "quota_set"),
            self.server_group(),
        );
        let nova = &nova["absolute"];
        let of_nova = |unit, limit: &str, used: Option<u64>| {
            Some(Quota { unit, limit: nova[limit].as_u64()?, used: used? })
        };
        let group = group.ok().and_then(Result::ok).flatten();
        let members = group.and_then(|group| Some(group.field("members").as_array()?.len() as u64));
        let kind = settings.volume_type.as_ref().map(|kind| &kind.name);
        let typed = |unit, what| counted(unit, &cinder[format!("{what}_{}", kind?)]);
        let quotas = [
            of_nova(SERVERS, "maxTotalInstances", nova["totalInstancesUsed"].as_u64()),
            of_nova(CORES, "maxTotalCores", nova["totalCoresUsed"].as_u64()),
            of_nova(MEMORY, "maxTotalRAMSize", nova["totalRAMUsed"].as_u64()),
            of_nova(MEMBERS, "maxServerGroupMembers", members),
            counted(PORTS, &neutron["port"]),
            counted(FLOATING_IPS, &neutron["floatingip"])
                .filter(|_| self.config.floating_network.is_some()),
            counted(VOLUMES[0], &cinder["volumes"]),
            counted(GIGABYTES[0], &cinder["gigabytes"]),
            typed(VOLUMES[1], "volumes"),
            typed(GIGABYTES[1], "gigabytes"),
        ];
        Ok(quotas.into_iter().flatten().collect())
    }
}

/// By its mark, as a crash may have kept its ID out of the record, and a recorded one may be gone.
fn is_begun(request: &CreateRequest, servers: &[Server]) -> bool {
    servers.iter().any(|server| server.mark().as_ref() == Some(&request.mark))
}

/// In Neutron's form or Cinder's. No limit is written as -1.
fn counted(unit: &'static str, quota: &Value) -> Option<Quota> {
    let used = ["used", "in_use", "reserved"].iter().filter_map(|key| quota[key].as_u64());
    Some(Quota { unit, limit: quota["limit"].as_u64()?, used: used.fold(0, u64::saturating_add) })
}

fn need(shape: &Shape, unit: &str) -> u64 {
    match unit {
        CORES => shape.flavor.number("vcpus"),
        MEMORY => shape.flavor.number("ram"),
        _ if VOLUMES.contains(&unit) => shape.volume_gib.is_some().into(),
        _ if GIGABYTES.contains(&unit) => shape.volume_gib.unwrap_or(0).into(),
        _ => 1,
    }
}
