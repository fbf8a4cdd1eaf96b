//! What a plan and `doctor` say of express joins. A sibling is looked at, and nothing is captured.

use std::collections::HashMap;

use poolkeeper_ansible::kubespray::Cluster;
use poolkeeper_model::{Context, Express, ExpressJoin, Failure, NodeSpec, Prospect};

use super::baseline::Baseline;
use super::profile::Profile;
use super::{Obstacle, after, express_required};
use crate::kubespray::plays::Surroundings;
use crate::kubespray::store::InventoryCopy;
use crate::kubespray::{ExpressMode, KubesprayJoiner};

impl KubesprayJoiner {
    /// Fails where there is an obstacle, and the site allows no playbook.
    pub(in crate::kubespray) async fn plan_express(
        &self,
        context: &Context,
        copy: &InventoryCopy,
        joining: &[&Prospect],
    ) -> Result<Vec<ExpressJoin>, Failure> {
        let mode = self.config.express;
        let eligible = joining.iter().filter(|prospect| {
            let is_for_playbook =
                prospect.handle.is_some() || prospect.express == Some(Express::Failed);
            mode != ExpressMode::Never && !prospect.node.role.holds_quorum() && !is_for_playbook
        });
        let nodes: Vec<&NodeSpec> = eligible.map(|prospect| &prospect.node).collect();
        let mut joins = self.preflight_express(context, copy, &nodes).await?;
        for join in &mut joins {
            match (mode, join.applies) {
                (ExpressMode::Always, false) => return Err(express_required(&join.detail)),
                (ExpressMode::Auto, true) => {
                    join.detail +=
                        "; a host that is unlike it, or fails its proof, gets the playbook";
                }
                _ => {}
            }
        }
        Ok(joins)
    }

    /// The nodes of a pool must be side by side.
    pub(in crate::kubespray) async fn preflight_express(
        &self,
        context: &Context,
        copy: &InventoryCopy,
        nodes: &[&NodeSpec],
    ) -> Result<Vec<ExpressJoin>, Failure> {
        let mut joins = Vec::new();
        if nodes.is_empty() {
            return Ok(joins);
        }
        let inventory = copy.read()?;
        let baseline = self.baseline(context, &inventory)?;
        let mut sources: HashMap<String, Result<String, Obstacle>> = HashMap::new();
        for alike in
            nodes.chunk_by(|a, b| (&a.pool, a.version, &a.shape) == (&b.pool, b.version, &b.shape))
        {
            let node = alike[0];
            let editor = self.with_planned_entry(copy, node)?;
            let around = Surroundings::new(&self.config, context, Cluster(editor.inventory()))?;
            let source = match self.profile(&around, node) {
                Ok(profile) if sources.contains_key(&profile.key) => sources[&profile.key].clone(),
                Ok(profile) => {
                    let source = self.source(&baseline, &profile).await;
                    sources.entry(profile.key).or_insert(source).clone()
                }
                Err(obstacle) => Err(obstacle),
            };
            joins.push(ExpressJoin {
                pool: node.pool.clone(),
                hosts: alike.iter().map(|node| node.name.clone()).collect(),
                enabled: self.config.express != ExpressMode::Never,
                required: self.config.express == ExpressMode::Always,
                applies: source.is_ok(),
                detail: source.unwrap_or_else(|obstacle| obstacle),
            });
        }
        Ok(joins)
    }

    async fn source(&self, baseline: &Baseline<'_>, profile: &Profile) -> Result<String, Obstacle> {
        let refusal = match self.captures.open(&profile.key).await {
            Ok(Some(capture)) => {
                let sibling = &capture.recipe.sibling;
                let day = capture.recipe.taken_at.strftime("%F");
                return Ok(format!("a copy of the set-up of {sibling}, as captured on {day}"));
            }
            Ok(None) => None,
            Err(refusal) => Some(refusal),
        };
        match self.sibling(baseline, profile).await {
            Ok(sibling) => {
                let anew = refusal.map(|refusal| format!(", to be captured anew since {refusal}"));
                let sibling = &sibling.recipe.sibling;
                Ok(format!("a copy of the set-up of {sibling}{}", anew.unwrap_or_default()))
            }
            Err(obstacle) => Err(after(refusal, obstacle)),
        }
    }
}
