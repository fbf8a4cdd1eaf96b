//! What a pool's VMs are made from: a template, and a size.

use std::collections::BTreeSet;

use poolkeeper_model::{Failure, MachineShape};

use super::inventory::Inventory;
use super::vm::{Vm, capacity_kib};
use super::xml::{Element, Ref};
use super::{Config, FlavorSize, VsphereProvider};
use crate::obstacle::{Obstacle, named_or_default};

pub const KIB_PER_GIB: u64 = 1 << 20;

pub struct Recipe {
    pub template: Vm,
    pub size: FlavorSize,
}

impl Config {
    /// The flavor, with the pool's own disk size if it has one.
    pub(super) fn size_of(&self, shape: &MachineShape) -> Result<FlavorSize, Obstacle> {
        let flavor = named_or_default("flavor", &shape.flavor, &self.flavor)?;
        let size = self.size(flavor).map_err(|cause| Obstacle::Unfit(cause.into()))?;
        Ok(FlavorSize { disk_gib: shape.boot_volume_gib.or(size.disk_gib), ..size })
    }
}

impl Recipe {
    pub fn boot_disk_gib(&self) -> u64 {
        self.template.disks().first().map_or(0, |disk| capacity_kib(disk).div_ceil(KIB_PER_GIB))
    }
}

impl VsphereProvider {
    pub(super) async fn recipe(&self, shape: &MachineShape) -> Result<Recipe, Obstacle> {
        let size = self.config.size_of(shape)?;
        let image = named_or_default("image", &shape.image, &self.config.image)?;
        let recipe = Recipe { template: self.template(image).await?, size };
        let least = recipe.boot_disk_gib();
        match shape.boot_volume_gib.filter(|wanted| u64::from(*wanted) < least) {
            Some(wanted) => Err(Obstacle::Unfit(format!(
                "bootVolumeGiB asks for {wanted} GiB, and the disk of {image} has {least}, which \
                 cannot shrink; ask for {least} or more"
            ))),
            None => Ok(recipe),
        }
    }

    /// Not cached, as a name may pass to a newer template.
    pub(super) async fn template(&self, name: &str) -> Result<Vm, Obstacle> {
        let within = &self.placement().await?.datacenter;
        let find =
            |inventory: &Inventory| inventory.find("template", &["VirtualMachine"], within, name);
        let mut inventory = self.inventory(&["VirtualMachine"]).await?;
        let found = match find(&inventory) {
            Ok(found) => found,
            // Among namesakes, and in suggestions, only real templates count.
            Err(_) => {
                let templates = self.templates().await?;
                let counts = |this: &Ref| this.kind != "VirtualMachine" || templates.contains(this);
                inventory.entries.retain(|object, _| counts(object));
                find(&inventory)?
            }
        };
        let template = self.vm(&found).await?;
        let flaw = if !template.is_off() {
            "is a VM that is not powered off; choose a template"
        } else if template.disks().is_empty() {
            "has no disk; choose another image"
        } else if self.config.network.is_none() && template.adapters().next().is_none() {
            "has no network adapter; set network in the site file"
        } else {
            return Ok(template);
        };
        Err(Obstacle::Unfit(format!("the image {name:?} {flaw}")))
    }

    async fn templates(&self) -> Result<BTreeSet<Ref>, Failure> {
        let all = self.vcenter.view(&["VirtualMachine"], &["config.template"]).await?.into_iter();
        let templates = all.filter(|vm| vm.properties.text_of("config.template") == "true");
        Ok(templates.map(|vm| vm.this).collect())
    }

    /// The GiB that a new VM takes at once: its swap file, and its disks unless they are thin.
    pub(super) async fn space_needed(&self, recipe: &Recipe) -> Result<u64, Failure> {
        let is_thin = |disk: &&Element| {
            disk.child("backing")
                .is_some_and(|backing| backing.text_of("thinProvisioned") == "true")
        };
        let disks = recipe.template.disks();
        let mut thick: u64 =
            disks.iter().filter(|disk| !is_thin(disk)).map(|disk| capacity_kib(disk)).sum();
        if let Some(boot) = disks.first().filter(|boot| !is_thin(boot)) {
            let wanted = u64::from(recipe.size.disk_gib.unwrap_or(0)) * KIB_PER_GIB;
            thick += wanted.saturating_sub(capacity_kib(boot));
        }
        let path = "summary.storage.committed";
        let storage = self.vcenter.read_one(&recipe.template.this, &[path]).await?;
        let written = storage.value_of::<u64>(path).unwrap_or(0) >> 10;
        Ok(thick.max(written).div_ceil(KIB_PER_GIB) + u64::from(recipe.size.memory_gib))
    }
}
