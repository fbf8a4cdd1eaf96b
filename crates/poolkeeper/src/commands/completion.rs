use clap::Args;
use clap_complete::Shell;
use serde_json::json;

use super::{Global, command_line};
use crate::error::Result;

/// Print a shell's script that completes commands and flags
///
/// For bash, add this to ~/.bashrc: source <(poolkeeper completion bash)
#[derive(Args)]
pub struct Completion {
    /// Which shell
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

impl Completion {
    pub fn run(self, global: &Global) -> Result {
        let (mut grammar, mut script) = (command_line::grammar(), Vec::new());
        clap_complete::generate(self.shell, &mut grammar, "poolkeeper", &mut script);
        let script = String::from_utf8_lossy(&script);
        global.output.print(&json!({"script": script}), || script.to_string())
    }
}
