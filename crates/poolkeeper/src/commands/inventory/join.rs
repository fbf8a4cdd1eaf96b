use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use poolkeeper_exec::{Ssh, SshConfig};
use poolkeeper_joiners::ansible::{AnsibleJoiner, Config, Newcomer, Pending, Preset};
use poolkeeper_joiners::playbook::Settings;
use poolkeeper_model::{Failure, Preflight};
use poolkeeper_ops::plan::sections_of;
use serde_json::json;

use crate::change::{Consent, confirm};
use crate::commands::Global;
use crate::error::{Error, Exit, Result};
use crate::output::{self, inert, table};

/// Join the hosts that an OpenShift 3 inventory has and its cluster lacks
///
/// It works from the inventory alone, with no records in the cluster. Add hosts to the groups nodes and
/// masters, or raise a number in a range, and run this. Without -i it uses the site's ansible joiner.
#[derive(Args)]
pub struct Join {
    /// The inventory: a file, a folder, a script or a plugin's settings
    #[arg(long, short, value_name = "PATH", requires = "checkout")]
    inventory: Option<PathBuf>,
    /// The checkout of openshift-ansible
    #[arg(long, value_name = "DIR", requires = "inventory")]
    checkout: Option<PathBuf>,
    /// A virtual environment with the Ansible that it needs [default: the one on the PATH]
    #[arg(long, value_name = "DIR", requires = "inventory")]
    venv: Option<PathBuf>,
    /// The private key for poolkeeper's own SSH logins [default: as ssh finds it]
    #[arg(long, value_name = "FILE", requires = "inventory")]
    identity_file: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
}

fn failed(failure: Failure) -> Error {
    Error::failed(failure.message)
}

impl Join {
    pub async fn run(self, global: &Global) -> Result {
        let joiner = self.joiner(global)?;
        if let Some(pending) = joiner.pending() {
            if self.consent.dry_run {
                return Err(Error::blocked(
                    "an earlier run has not finished; to reattach, leave out --dry-run",
                ));
            }
            output::tell("Reattaching to the playbook of an earlier command.");
            return finish(global, &joiner, pending).await;
        }

        let survey = joiner.survey().await.map_err(failed)?;
        let result = json!({"hosts": survey.newcomers, "runs": survey.runs, "notes": survey.notes});
        let plan = || {
            let mut lines = rows(&survey.newcomers, "join");
            let preflight = Preflight { runs: survey.runs.clone(), ..Preflight::default() };
            lines.extend(output::plan::sections(&sections_of(&preflight)));
            lines.extend(survey.notes.iter().map(|note| format!("note: {}", inert(note))));
            lines.extend(
                survey.newcomers.is_empty().then(|| "Every host is a node. Nothing to do.".into()),
            );
            table::lines(lines)
        };
        if self.consent.dry_run || survey.runs.is_empty() {
            global.output.print(&result, plan)?;
            return Ok(if has_problem(&survey.newcomers) { Exit::Blocked } else { Exit::Done });
        }
        output::tell(plan());
        confirm(self.consent)?;

        finish(global, &joiner, joiner.begin(&survey).await.map_err(failed)?).await
    }

    fn joiner(&self, global: &Global) -> Result<Arc<AnsibleJoiner>> {
        let (Some(inventory), Some(checkout)) = (self.inventory.clone(), self.checkout.clone())
        else {
            return Ok(global.site()?.ansible_joiner()?);
        };
        let here = std::env::current_dir()
            .map_err(|error| Error::failed(format!("cannot tell the current folder: {error}")))?;
        let ssh = SshConfig { identity_file: self.identity_file.clone(), ..SshConfig::default() };
        let ssh = Ssh::new(&ssh, &here).map_err(|error| Error::invalid(error.message))?;
        let settings =
            Settings { checkout, inventory, venv: self.venv.clone(), ..Settings::default() };
        let config = Config { settings, preset: Some(Preset::OpenShift3), ..Config::default() };
        Ok(AnsibleJoiner::new("ansible", config, ssh, &here).into())
    }
}

fn has_problem(newcomers: &[Newcomer]) -> bool {
    newcomers.iter().any(|new| new.problem.is_some())
}

async fn finish(global: &Global, joiner: &AnsibleJoiner, pending: Pending) -> Result {
    let hosts = joiner.finish(pending, &|text| output::tell(inert(text))).await.map_err(failed)?;
    let describe = || table::lines(rows(&hosts, "joined, and Ready"));
    global.output.print(&json!({"hosts": hosts}), describe)?;
    Ok(if has_problem(&hosts) { Exit::Failed } else { Exit::Done })
}

/// A line for each host, and an empty one after them.
fn rows(newcomers: &[Newcomer], otherwise: &str) -> Vec<String> {
    let width = newcomers.iter().map(|new| new.name.len()).max().unwrap_or(0);
    let row = |new: &Newcomer| {
        let (sign, text) = new.problem.as_ref().map_or(("+", otherwise), |problem| ("!", problem));
        let (role, text) = (new.role.to_string(), text.replace('\n', "\n      "));
        inert(&format!("  {sign} {:width$}  {role:13}  {text}", new.name))
    };
    newcomers.iter().map(row).chain((!newcomers.is_empty()).then(String::new)).collect()
}
