mod dashboard;
mod scenes;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

use clap::Args;
use console::style;
use poolkeeper_model::Interval;
use serde_json::json;

use self::scenes::{CLEAN_UP, FILES, SCENES, Scene};
use super::Global;
use super::sandbox::{TIED_TO, how_to_use};
use crate::error::{Error, Exit, Result};
use crate::output::{self, Format};

/// Watch poolkeeper at work on a local cluster; it needs no cloud and no root
///
/// Starts a sandbox, deploys a workload with a budget, adds a tainted GPU pool, upgrades, scales and
/// shrinks. It forecasts a blocked roll, rolls blue/green, and cleans up. Every command that it shows is really run.
#[derive(Args)]
pub struct Demo {
    /// Leave the sandbox up afterwards, with its dashboard, to try more
    #[arg(long)]
    keep: bool,
}

struct Stage {
    dir: PathBuf,
    program: PathBuf,
    format: Format,
    keep: bool,
}

impl Demo {
    pub async fn run(self, global: &Global) -> Result {
        let began = Instant::now();
        let cannot =
            |error: std::io::Error| Error::failed(format!("cannot set up the demo: {error}"));
        let folder =
            tempfile::Builder::new().prefix("poolkeeper-demo-").tempdir().map_err(cannot)?;
        for (name, text) in FILES {
            std::fs::write(folder.path().join(name), text).map_err(cannot)?;
        }
        let program = std::env::current_exe().map_err(cannot)?;
        let dir = folder.path().to_owned();
        let stage = Stage { dir, program, format: global.output, keep: self.keep };

        let played = tokio::select! {
            played = stage.play() => played,
            _ = tokio::signal::ctrl_c() => Err(Error::blocked("the demo was interrupted")),
        };
        if played.is_err() {
            _ = poolkeeper_sandbox::down(&stage.dir).await;
        }
        played?;
        let kept = self.keep.then(|| folder.keep());
        let address = match &kept {
            Some(dir) => Some(dashboard::start(&stage.program, dir).await?),
            None => None,
        };
        let took = Interval::seconds(began.elapsed().as_secs());
        let result =
            json!({"dir": kept.as_deref().map(Path::to_string_lossy), "dashboard": address});
        global.output.print(&result, || match kept.as_ref().zip(address.as_ref()) {
            Some((dir, address)) => format!(
                "\nThe sandbox is still up, and its dashboard is at\n  {address}\n{}",
                how_to_use(dir)
            ),
            None => format!(
                "\nThat took {took}. Next:\n  \
                 poolkeeper demo --keep   to try more, with the dashboard\n  \
                 poolkeeper import        for your own cluster"
            ),
        })
    }
}

impl Stage {
    async fn play(&self) -> Result<()> {
        for scene in SCENES.into_iter().chain((!self.keep).then_some(CLEAN_UP)) {
            self.show(scene).await?;
        }
        Ok(())
    }

    async fn show(&self, Scene { title, commands, ending }: Scene) -> Result<()> {
        self.say(format!("\n{}", style(format!("# {title}")).cyan().bold()));
        for (at, line) in commands.iter().enumerate() {
            self.say(format!("\n{}", style(format!("$ {line}")).bold()));
            let mut words = line.split(' ');
            let program = match words.next() {
                Some("kubectl") => self.dir.join("bin/kubectl"),
                _ => self.program.clone(),
            };
            let mut command = tokio::process::Command::new(program);
            // Whatever cluster the caller's environment names, the demo touches only its own.
            command.env("KUBECONFIG", self.dir.join("kubeconfig"));
            command.env("POOLKEEPER_SITE", poolkeeper_files::site::FILE_NAME);
            command.args(words).current_dir(&self.dir).stdin(Stdio::null()).kill_on_drop(true);
            if !self.keep {
                // Should the demo be killed, its sandbox goes too.
                command.env(TIED_TO, std::process::id().to_string());
            }
            if self.format != Format::Table {
                command.stdout(std::io::stderr());
            }
            let status = command.status().await;
            let status =
                status.map_err(|error| Error::failed(format!("cannot run `{line}`: {error}")))?;
            let expected = if at + 1 == commands.len() { ending } else { Exit::Done };
            if status.code() != Some(expected as i32) {
                return Err(Error::failed(format!(
                    "the demo stopped: `{line}` ended with {status}"
                )));
            }
        }
        Ok(())
    }

    fn say(&self, text: String) {
        if self.format == Format::Table { output::show(text) } else { output::tell(text) }
    }
}
