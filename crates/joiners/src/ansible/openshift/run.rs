//! Running a survey's playbook. With no records to name the run in, a local file does.

use std::path::{Path, PathBuf};
use std::time::Duration;

use poolkeeper_ansible::Inventory;
use poolkeeper_exec::state_folder;
use poolkeeper_model::{Failure, Progress, names};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Newcomer, Survey, node_of};
use crate::ansible::AnsibleJoiner;
use crate::ansible::plays::member;
use crate::playbook::{Contact, Handle, Purpose, Target, host_of};

const READY_PATIENCE: Duration = Duration::from_mins(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(3);

/// A run whose result has not been reported yet.
#[derive(Serialize, Deserialize)]
pub struct Pending {
    handle: String,
    newcomers: Vec<Newcomer>,
}

fn unwritable(file: &Path, cause: std::io::Error) -> Failure {
    Failure::refused(format!("cannot keep track of the run in {}: {cause}", file.display()))
}

impl AnsibleJoiner {
    fn pending_file(&self) -> PathBuf {
        state_folder().join(format!("{}.pending", self.workspace()))
    }

    pub fn pending(&self) -> Option<Pending> {
        serde_json::from_slice(&std::fs::read(self.pending_file()).ok()?).ok()
    }

    /// Starts the survey's playbook, which goes on without us.
    pub async fn begin(&self, survey: &Survey) -> Result<Pending, Failure> {
        let (runner, inventory) = (&self.runner, &survey.inventory);
        let (role, hosts) = survey.batch();
        let mut spec = runner.spec(&runner.settings.inventory, hosts.len())?;
        let targets: Vec<Target> = hosts.iter().map(|new| Target::new(&new.name, None)).collect();
        let playbook = self.playbook(role, true)?;
        let mut play =
            self.play(&playbook, &self.config.role(role), &[], &Vec::from_iter(&targets));
        for new in hosts {
            let entry = member(inventory, &new.name)?;
            let mut settings = self.config.role(new.role);
            settings.groups.iter().flatten().for_each(|group| play.overlay.put(group, &new.name));
            settings.vars.0.retain(|name, _| !entry.vars.contains_key(name));
            play.overlay.set_all(&new.name, settings.vars.0);
            if let Some(host) = host_of(&entry, None) {
                spec.hosts.push(Contact::make(&runner.ssh, &host).await?);
            }
            spec.forget.push(new.name.clone());
        }
        spec.steps.push(play);

        let handle = Handle::new(Purpose::Join, &runner.place(&self.workspace()).await?);
        let file = self.pending_file();
        let pending = Pending { handle: handle.to_string(), newcomers: survey.newcomers.clone() };
        let write = || {
            file.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(&file, serde_json::to_vec(&pending)?)
        };
        write().map_err(|cause| unwritable(&file, cause))?;
        runner.start(&self.workspace(), &handle, &spec).await?;
        Ok(pending)
    }

    /// Waits for the playbook and then for the Nodes, and returns what became of each host.
    pub async fn finish(
        &self,
        pending: Pending,
        progress: Progress<'_>,
    ) -> Result<Vec<Newcomer>, Failure> {
        let handle = pending.handle.parse()?;
        let mut newcomers = pending.newcomers;
        let ending = self.runner.follow(&self.workspace(), &handle, progress).await?;
        for new in newcomers.iter_mut().filter(|new| new.problem.is_none()) {
            new.problem = match &ending {
                Some(ending) => {
                    ending.result(&new.name).err().map(|shortfall| shortfall.failure.message)
                }
                None => Some("its playbook never began; run the command again".into()),
            };
        }
        self.await_ready(&self.runner.listing(&self.workspace()).await?, &mut newcomers, progress)
            .await?;
        let file = self.pending_file();
        std::fs::remove_file(&file).map_err(|cause| unwritable(&file, cause))?;
        Ok(newcomers)
    }

    /// A clean recap is not yet a working node.
    async fn await_ready(
        &self,
        inventory: &Inventory,
        newcomers: &mut [Newcomer],
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        let deadline = Instant::now() + READY_PATIENCE;
        loop {
            let nodes = self.nodes(inventory).await?;
            let is_late = |new: &&mut Newcomer| {
                new.problem.is_none()
                    && !node_of(&nodes, &new.aliases).is_some_and(|node| node.ready)
            };
            let late: Vec<&mut Newcomer> = newcomers.iter_mut().filter(is_late).collect();
            if late.is_empty() || Instant::now() > deadline {
                let text = "its playbook reported no failure, but its Node is not Ready; see: oc get nodes; oc get csr";
                late.into_iter().for_each(|new| new.problem = Some(text.into()));
                return Ok(());
            }
            let waiting: Vec<&str> = late.iter().map(|new| new.name.as_str()).collect();
            progress(&format!("waiting for {} to be Ready", names::some_of(&waiting, 5)));
            tokio::time::sleep(ASK_AGAIN_AFTER).await;
        }
    }
}
