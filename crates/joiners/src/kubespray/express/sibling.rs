//! Finding a worker whose set-up can be copied, and reading it.

use std::time::Duration;

use poolkeeper_ansible::kubespray::{Member, ROUTE_REFLECTORS};
use poolkeeper_exec::{Script, Session};
use poolkeeper_model::{Host, Machine, MachineShape};

use super::baseline::Baseline;
use super::capture::{Capture, Captures};
use super::profile::Profile;
use super::recipe::{Recipe, check_upstreams};
use super::{Obstacle, allowed};
use crate::host::Subject;
use crate::kubespray::KubesprayJoiner;
use crate::kubespray::plays::Surroundings;

pub(super) const PLATFORM: &str = include_str!("scripts/platform.sh");
pub(super) const SURVEY: &str = include_str!("scripts/survey.sh");
const UNEDITED: &str = include_str!("scripts/unedited.sh");
const PACK: &str = include_str!("scripts/pack.sh");
pub(super) const SURVEY_LIMIT: Duration = Duration::from_mins(1);
pub(super) const TRANSFER_LIMIT: Duration = Duration::from_mins(30);
/// Where this many are unfit, the rest most likely are too.
const MOST_TRIED: usize = 3;

pub(super) struct Sibling {
    pub recipe: Recipe,
    session: Session,
    /// It makes the survey's checks again, so that nothing can have slipped in since.
    pack: Script,
}

/// What is not known of a machine is left to the comparison of the hosts.
fn is_made_alike(a: &MachineShape, b: &MachineShape) -> bool {
    let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
    agree(&a.flavor, &b.flavor) && agree(&a.image, &b.image)
}

impl KubesprayJoiner {
    /// Changes nothing.
    pub(super) async fn sibling(
        &self,
        baseline: &Baseline<'_>,
        profile: &Profile,
    ) -> Result<Sibling, Obstacle> {
        let mut obstacle = None;
        for (member, machine) in self.candidates(&baseline.around, profile)? {
            match self.survey(baseline, profile, member, machine).await {
                Ok(sibling) => return Ok(sibling),
                Err(cause) => {
                    obstacle.get_or_insert(format!("{} cannot be copied: {cause}", machine.name()));
                }
            }
        }
        Err(obstacle.unwrap_or_default())
    }

    /// At least one. The last in the inventory come first, as they were most likely set up last.
    pub(super) fn candidates<'a>(
        &self,
        around: &'a Surroundings,
        profile: &Profile,
    ) -> Result<Vec<(&'a Member, &'a Machine)>, Obstacle> {
        let node = &profile.node;
        let others = [around.quorum_hosts(), around.cluster.hosts_in(ROUTE_REFLECTORS)].concat();
        let serving = around.members.iter().rev().filter_map(|member| {
            let neighbour = around.context.nodes.get(&member.node_name())?;
            let suits = neighbour.version == Some(node.version)
                && member.name != node.name
                && !others.contains(&member.name.as_str());
            Some((member, neighbour.serving.as_deref().filter(|_| suits)?))
        });
        let mut workers: Vec<_> = serving.collect();
        if workers.is_empty() {
            return Err(format!("no worker is Ready at version {}", node.version));
        }
        workers.retain(|(_, machine)| is_made_alike(&machine.spec.revision.machine, &node.shape));
        let difference =
            |member: &Member| self.variables(around, member).difference(&profile.variables);
        let alike = workers.iter().copied().filter(|(member, _)| difference(member).is_none());
        match (alike.take(MOST_TRIED).collect::<Vec<_>>(), workers.first()) {
            (alike, _) if !alike.is_empty() => Ok(alike),
            (_, None) => Err("no Ready worker has the same flavor and image".into()),
            (_, Some((member, _))) => Err(format!(
                "no Ready worker has the same variables ({} differs in {})",
                member.name,
                difference(member).unwrap_or_default()
            )),
        }
    }

    async fn survey(
        &self,
        baseline: &Baseline<'_>,
        profile: &Profile,
        member: &Member,
        machine: &Machine,
    ) -> Result<Sibling, Obstacle> {
        let host = baseline.around.host_of(member).ok_or("its ansible_host is a template")?;
        let host = Host { host_key: machine.status.host_key.clone(), ..host };
        let mut session =
            self.runner.ssh.connect(&host).await.map_err(|error| error.to_string())?;
        session.sudo_problem().map_or(Ok(()), Err)?;

        let subject = Subject::new(machine.name(), None).map_err(|failure| failure.message)?;
        let freshness = self.freshness(baseline, &member.name);
        let script = |parts| {
            subject
                .script(parts)
                .with("ALLOWED", allowed::PATHS)
                .with("PACKAGES", allowed::PACKAGES)
                .with("VERSION", profile.node.version.to_string())
                .with("DIGEST", profile.variables.digest())
                .with("NOT_BEFORE", freshness.not_before.to_string())
                .with("COMPLAINT", &freshness.complaint)
                .with("ALIASES", format!("{} {}", member.name, host.address))
                .with_flag("HAS_APPROVER", profile.has_approver())
        };
        let told = session.run(&script(&[UNEDITED, PLATFORM, SURVEY]), SURVEY_LIMIT).await;
        let told = told.map_err(|error| error.to_string())?;
        if !told.succeeded() {
            return Err(told.last_words(1));
        }
        check_upstreams(&told.told("upstream").collect::<Vec<_>>(), &profile.control_planes)?;
        let recipe = Recipe::new(machine.name(), &told)?;
        Ok(Sibling { recipe, session, pack: script(&[PLATFORM, SURVEY, PACK]) })
    }
}

impl Sibling {
    pub async fn capture(&mut self, captures: &Captures, key: &str) -> Result<Capture, Obstacle> {
        let captured = async {
            self.session.pin()?;
            let draft = captures.draft()?;
            let archive = tokio::fs::File::create(draft.archive()).await?;
            let packed = self.session.fetch(&self.pack, archive, TRANSFER_LIMIT).await?;
            if !packed.succeeded() {
                return Err(packed.last_words(2).into());
            }
            Ok(captures.keep(draft, key, self.recipe.clone()).await?)
        };
        let captured: Result<_, Box<dyn std::error::Error + Send + Sync>> = captured.await;
        captured.map_err(|cause| format!("{} cannot be captured: {cause}", self.recipe.sibling))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flavor_or_image_tells_machines_apart_only_where_both_are_known() {
        let shape = |flavor: Option<&str>, image: Option<&str>| MachineShape {
            flavor: flavor.map(Into::into),
            image: image.map(Into::into),
            boot_volume_gib: None,
        };
        let new = shape(Some("large"), Some("debian"));
        assert!(is_made_alike(&new, &shape(Some("large"), None)));
        assert!(!is_made_alike(&new, &shape(Some("small"), None)));
        assert!(!is_made_alike(&new, &shape(Some("large"), Some("ubuntu"))));
    }
}
