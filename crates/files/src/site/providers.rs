//! The kinds of provider that a site file can have.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use poolkeeper_exec::{Ssh, resolve_path};
use poolkeeper_model::{Problem, Provider};
use poolkeeper_providers::digitalocean::{self, DigitalOceanProvider};
use poolkeeper_providers::openstack::{self, OpenStackProvider};
use poolkeeper_providers::static_hosts::{self, StaticProvider};
use poolkeeper_providers::terraform::{self, TerraformProvider};
use poolkeeper_providers::vsphere::{self, VsphereProvider};
use poolkeeper_sandbox::SandboxProvider;
use schemars::JsonSchema;
use serde::Deserialize;

use super::below;

/// Exactly one of these.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Entry {
    r#static: Option<static_hosts::Config>,
    terraform: Option<terraform::Config>,
    openstack: Option<openstack::Config>,
    digitalocean: Option<digitalocean::Config>,
    vsphere: Option<vsphere::Config>,
    sandbox: Option<poolkeeper_sandbox::Config>,
}

const KINDS: &str = "static, terraform, openstack, digitalocean, vsphere and sandbox";

impl Entry {
    pub fn build(
        &self,
        name: &str,
        ssh: &Ssh,
        base: &Path,
    ) -> Result<Arc<dyn Provider>, Vec<Problem>> {
        let mut built: Vec<(&str, Vec<Problem>, Arc<dyn Provider>)> = Vec::new();
        if let Some(config) = &self.r#static {
            let provider = StaticProvider::new(config.clone(), ssh.clone());
            built.push(("static", config.problems(), Arc::new(provider)));
        }
        if let Some(config) = &self.terraform {
            let provider = TerraformProvider::new(config.clone(), base);
            built.push(("terraform", config.problems(), Arc::new(provider)));
        }
        if let Some(config) = &self.openstack {
            let provider = OpenStackProvider::new(config.clone(), base);
            built.push(("openstack", config.problems(), Arc::new(provider)));
        }
        if let Some(config) = &self.digitalocean {
            let provider = DigitalOceanProvider::new(config.clone(), base);
            built.push(("digitalocean", config.problems(), Arc::new(provider)));
        }
        if let Some(config) = &self.vsphere {
            let provider = VsphereProvider::new(config.clone(), base);
            built.push(("vsphere", config.problems(), Arc::new(provider)));
        }
        if let Some(config) = &self.sandbox {
            let provider = SandboxProvider::new(resolve_path(base, &config.dir));
            built.push(("sandbox", Vec::new(), Arc::new(provider)));
        }
        match built.into_iter().exactly_one() {
            Ok((_, problems, provider)) if problems.is_empty() => Ok(provider),
            Ok((kind, problems, _)) => Err(below(&["providers", name, kind], problems)),
            Err(_) => Err(vec![super::one_kind("providers", name, KINDS)]),
        }
    }
}
