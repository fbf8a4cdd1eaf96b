use clap::Args;
use jiff::Timestamp;
use poolkeeper_cluster::Remembered;

use super::Global;
use crate::error::Result;
use crate::output::table::{fitted, table};
use crate::output::{age, inert};

/// List the losses that every drain in the cluster may cause
#[derive(Args)]
pub struct List {}

impl List {
    pub async fn run(self, global: &Global) -> Result {
        let cluster = global.cluster().await?;
        let remembered = cluster.remembered_losses().await?;
        global.output.print(&remembered, || match remembered.is_empty() {
            true => {
                "No loss is remembered. To remember one, give --remember beside its flag.".into()
            }
            false => render(&remembered, cluster.now()),
        })
    }
}

pub(super) fn render(remembered: &[Remembered], now: Timestamp) -> String {
    let rows = remembered.iter().map(|Remembered { loss, by, at }| {
        let volumes = inert(&Vec::from_iter(loss.volumes.iter().map(String::as_str)).join(", "));
        [loss.kind.in_words().into(), inert(&loss.object), age(*at, now), inert(by), volumes]
    });
    fitted(table(["LOSS", "OF", "AGE", "BY", "VOLUMES"], rows))
}
