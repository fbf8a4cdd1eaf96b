use clap::{Args, Subcommand};
use poolkeeper_ops::Change;
use poolkeeper_ops::certificates::{self, Expiry};

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
use crate::error::{Exit, Result};
use crate::output::table::table;
use crate::output::{self, Stream};

#[derive(Subcommand)]
pub enum Command {
    #[command(visible_alias = "ls")]
    List(List),
    Renew(Renew),
}

/// List the hosts' certificates, those that expire first at the top
#[derive(Args)]
pub struct List {
    /// Only this node's
    node: Option<String>,
}

/// Issue the certificates of the control plane and etcd again, a host at a time
///
/// Each host gets new keys under the same names, and restarts its etcd and control plane. No node is drained.
/// The CAs stay as they are, and kubelets renew their own.
#[derive(Args)]
pub struct Renew {
    /// Only this host's
    node: Option<String>,
    #[command(flatten)]
    flags: ChangeFlags,
}

impl Command {
    pub async fn run(self, global: &Global) -> Result {
        match self {
            Self::List(command) => command.run(global).await,
            Self::Renew(Renew { node, flags }) => {
                carry_out(global, Change::RenewCertificates { node }, &flags, LossFlags::default())
                    .await
            }
        }
    }
}

impl List {
    async fn run(self, global: &Global) -> Result {
        let listing = certificates::list(&global.session().await?, self.node.as_deref()).await?;
        let row = |Expiry { node, path, purpose, days_left, expires_at }: &Expiry| {
            let (date, file) = (expires_at.strftime("%F"), path.split('#').next().unwrap_or(path));
            [
                node.clone(),
                purpose.to_string(),
                date.to_string(),
                days_left.to_string(),
                file.into(),
            ]
        };
        let header = ["NODE", "PURPOSE", "EXPIRES", "DAYS", "FILE"];
        global.output.print(&listing, || table(header, listing.certificates.iter().map(row)))?;
        Stream::Progress.findings(&listing.findings).iter().for_each(output::tell);
        Ok(if listing.findings.is_empty() { Exit::Done } else { Exit::Blocked })
    }
}
