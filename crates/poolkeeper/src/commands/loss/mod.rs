mod list;
mod withdraw;

use clap::Subcommand;

use super::Global;
use crate::error::Result;

#[derive(Subcommand)]
pub enum Command {
    #[command(visible_alias = "ls")]
    List(list::List),
    Withdraw(withdraw::Withdraw),
}

impl Command {
    pub async fn run(self, global: &Global) -> Result {
        match self {
            Self::List(command) => command.run(global).await,
            Self::Withdraw(command) => command.run(global).await,
        }
    }
}
