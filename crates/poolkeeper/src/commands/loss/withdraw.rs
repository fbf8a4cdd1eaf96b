use clap::Args;
use poolkeeper_cluster::Remembered;
use poolkeeper_model::{Loss, names};

use super::{Global, list};
use crate::change::{Consent, confirm};
use crate::error::{Error, Result};
use crate::output;

/// Have drains stop again at losses that were remembered
///
/// It holds from the next node on, also in a run that is under way.
#[derive(Args)]
pub struct Withdraw {
    /// A workload, volume or budget, as shop/web or as `loss list` shows it
    #[arg(value_name = "NAME", required_unless_present = "all")]
    names: Vec<String>,
    /// Every one
    #[arg(long, conflicts_with = "names")]
    all: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Withdraw {
    pub async fn run(mut self, global: &Global) -> Result {
        let cluster = global.cluster().await?;
        let mut chosen = cluster.remembered_losses().await?;
        // One that is pasted from the list without quotes comes as several words.
        let whole = self.names.join(" ");
        if chosen.iter().any(|entry| entry.loss.object == whole) {
            self.names = vec![whole];
        }
        let is_called = |entry: &Remembered, name: &String| {
            entry.loss.object == *name || entry.loss.name() == name
        };
        let unknown =
            self.names.iter().filter(|name| !chosen.iter().any(|entry| is_called(entry, name)));
        Error::check_input(unknown.map(|name| {
            let advice = match names::nearest(name, chosen.iter().map(|entry| entry.loss.name())) {
                Some(likely) => format!("did you mean {likely:?}?"),
                None => "see: poolkeeper loss list".into(),
            };
            format!("no loss of {name:?} is remembered; {advice}")
        }))?;
        chosen.retain(|entry| self.all || self.names.iter().any(|name| is_called(entry, name)));

        let plan = || match chosen.is_empty() {
            true => "No loss is remembered.".into(),
            false => format!(
                "Drains will stop again at these:\n{}",
                list::render(&chosen, cluster.now())
            ),
        };
        if self.consent.dry_run || chosen.is_empty() {
            return global.output.print(&chosen, plan);
        }
        output::tell(plan());
        confirm(self.consent)?;
        let losses: Vec<Loss> = chosen.iter().map(|entry| entry.loss.clone()).collect();
        cluster.withdraw_losses(&losses).await?;
        let count = names::count(losses.len(), "acceptance");
        global.output.print(&chosen, || format!("Withdrew {count}."))
    }
}
