//! The checks of a Kubespray inventory, which `import` makes too.

use std::path::{Path, PathBuf};

use poolkeeper_ansible::checks::{FlawKind, Survey};
use poolkeeper_ansible::{Dialect, Inventory, Vars};
use poolkeeper_files::site::SiteFile;
use poolkeeper_model::{Finding, FindingKind};

use crate::Result;

/// An inventory, with what the site's joiner adds to it.
pub struct SiteInventory {
    pub path: PathBuf,
    pub inventory: Inventory,
    /// The site's joiner for this inventory.
    pub joiner: Option<poolkeeper_joiners::kubespray::Config>,
}

impl SiteInventory {
    pub fn load(path: &Path, site: Option<&SiteFile>) -> Result<Self> {
        let inventory = Inventory::load(path, Dialect::Kubespray)?;
        let real = path.canonicalize().ok();
        let mut joiners = site.into_iter().flat_map(SiteFile::kubespray_inventories);
        let joiner = joiners.find(|joiner| joiner.settings.inventory.canonicalize().ok() == real);
        Ok(Self { path: path.to_owned(), inventory, joiner: joiner.cloned() })
    }

    pub fn survey(&self) -> Result<Survey<'_>> {
        let none = Vars::new();
        let extra = self.joiner.as_ref().map_or(&none, |joiner| &joiner.settings.extra_vars.0);
        Ok(Survey::new(&self.inventory, &self.path, extra)?)
    }
}

pub fn flaws(survey: &Survey) -> Vec<Finding> {
    let findings = survey.flaws().into_iter().map(|flaw| {
        let kind = match flaw.kind {
            FlawKind::Misread => FindingKind::InventoryMisread,
            FlawKind::IgnoredVariable => FindingKind::IgnoredVariable,
            FlawKind::UnusedVariables => FindingKind::UnusedVariables,
            FlawKind::GroupAsHost => FindingKind::GroupAsHost,
            FlawKind::OldGroupName => FindingKind::OldGroupName,
            FlawKind::UnpinnedVersion => FindingKind::UnpinnedVersion,
            FlawKind::NoClusterHosts => FindingKind::NoClusterHosts,
        };
        Finding::warning(kind, flaw.object, flaw.message)
    });
    findings.collect()
}
