//! Destroying a batch of machines, with a result for each.

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_model::{DestroyRequest, Failure, Job, Presence};

use super::change::{Reporters, RootState};
use super::journal::take_turn;
use super::log::Diagnostic;
use super::machines::MachinesFile;
use super::root::Root;
use super::survey::Survey;
use crate::batch::fail_all;

impl Root {
    pub async fn destroy(&self, jobs: Vec<Job<DestroyRequest, ()>>) {
        let tell = |text: &str| jobs.iter().for_each(|job| job.reply.reporter().progress(text));
        let look = async {
            let turn = take_turn(&self.folder, &tell).await?;
            tell(&format!("running {} plan", self.tool()));
            Ok::<_, Failure>((turn, self.settled_root_state().await?))
        };
        let (_turn, root_state) = match look.await {
            Ok(both) => both,
            Err(failure) => return fail_all(jobs, &failure),
        };

        let (mut leaving, mut reporters) = (Vec::new(), Reporters::default());
        for Job { request, reply } in jobs {
            match self.entry_to_remove(&root_state.survey, &request) {
                Ok(Some(name)) => {
                    reporters.0.push((name.clone(), reply.share_reporter()));
                    leaving.push((name, reply));
                }
                other => reply.finish(other.map(drop)),
            }
        }
        if leaving.is_empty() {
            return;
        }
        let names = leaving.iter().map(|(name, _)| name.clone()).collect();
        let left = self.remove(&root_state, &names, &reporters).await;
        for (name, reply) in leaving {
            let failure = left.as_ref().map_or_else(Some, |left| left.get(&name));
            reply.finish(failure.cloned().map_or(Ok(()), Err));
        }
    }

    /// The entry that must go for this request, if any.
    pub fn entry_to_remove(
        &self,
        survey: &Survey,
        request: &DestroyRequest,
    ) -> Result<Option<String>, Failure> {
        let DestroyRequest { id, mark } = request;
        match self.presence(survey, id) {
            Presence::Present(instance) if instance.mark.as_ref() == Some(mark) => {
                Ok(Some(instance.name))
            }
            Presence::Present(instance) => Err(Failure::refused(format!(
                "{id} ({}) does not bear this machine's mark, so poolkeeper will not destroy it",
                instance.name
            ))),
            Presence::Unknown(reason) => Err(Failure::refused(reason)),
            // What is left of it goes too, unless another machine has been made under its entry.
            Presence::Absent => Ok((survey.machines.iter())
                .find(|(name, entry)| entry.bears(mark) && !survey.found.contains_key(*name))
                .map(|(name, _)| name.clone())),
        }
    }

    /// Deletes these machines' resources and entries. Returns why, for each that is not gone.
    pub async fn remove(
        &self,
        root_state: &RootState,
        names: &BTreeSet<String>,
        reporters: &Reporters,
    ) -> Result<BTreeMap<String, Failure>, Failure> {
        let approved = self.approve(root_state, &[], names, true).await?;
        let (log, _note_lock) = self.commit(&approved, reporters).await?;
        // A delete that is not in the saved state will be found by the next refresh.
        let mut left = BTreeMap::new();
        for name in names.iter().filter(|_| !log.errors.is_empty()) {
            let mut deletes = approved.saved.plan.changes().filter(|change| change.is_keyed(name));
            if deletes.all(|change| log.deleted.contains(&change.address)) {
                continue;
            }
            let is_own = |error: &&Diagnostic| {
                // The error of a delete often has no address, and names the machine's ID.
                let id = root_state.survey.id_of(name);
                error.concerns(name)
                    || id.is_some_and(|id| error.summary.contains(id) || error.detail.contains(id))
            };
            let own: Vec<Diagnostic> = log.errors.iter().filter(is_own).cloned().collect();
            let failure = match own.is_empty() {
                true => Failure::try_later(self.explain("apply", &log.errors).message),
                false => self.explain("apply", &own),
            };
            left.insert(name.clone(), failure);
        }
        MachinesFile::update(&self.machines_path(), |machines| {
            let alive = approved.removed.iter().filter(|(name, _)| left.contains_key(*name));
            machines.extend(alive.map(|(name, entry)| (name.clone(), entry.clone())));
        })?;
        self.journal().close()?;
        Ok(left)
    }

    /// Drops entries that have no resource.
    pub fn forget(&self, names: &BTreeSet<String>) -> Result<(), Failure> {
        MachinesFile::update(&self.machines_path(), |all| {
            all.retain(|name, _| !names.contains(name))
        })
    }
}
