use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

use clap::Args;
use console::style;
use poolkeeper_model::Interval;
use serde_json::json;

use super::Global;
use super::sandbox::{TIED_TO, how_to_use};
use crate::error::{Error, Exit, Result};
use crate::output::{self, Format};

const ALL_PODS_READY: &str =
    "kubectl wait deployment/shop --for=jsonpath={.status.readyReplicas}=6 --timeout=2m";
/// What each scene shows, and the commands that it really runs.
const SCENES: [(&str, &[&str]); 6] = [
    ("Start a cluster on this machine", &["poolkeeper sandbox up ."]),
    (
        "Deploy a workload whose budget lets only one pod be down at a time",
        &["kubectl apply -f shop.yaml", ALL_PODS_READY],
    ),
    (
        "Add a tainted GPU pool; each node is proven before it counts",
        &[
            "poolkeeper pool create gpu --size 2 --flavor gpu.xlarge --label gpu=true --taint gpu=true:NoSchedule --yes",
            "poolkeeper node verify gpu-01",
        ],
    ),
    ("Scale it up", &["poolkeeper pool scale gpu 4 --yes"]),
    (
        "Shrink the pool under the workload; its pods move one at a time",
        &["poolkeeper pool scale default-worker 1 --yes", ALL_PODS_READY],
    ),
    (
        "See where things stand, and who did what",
        &["poolkeeper pool list", "poolkeeper node list", "poolkeeper run list"],
    ),
];
const CLEAN_UP: (&str, &[&str]) =
    ("Clean up", &["poolkeeper pool delete gpu --yes", "poolkeeper sandbox down ."]);

/// Watch poolkeeper at work on a local cluster; it needs no cloud and no root
///
/// Starts a sandbox, deploys a workload with a budget, adds a tainted GPU pool, scales, shrinks and cleans
/// up. Every command that it shows is really run.
#[derive(Args)]
pub struct Demo {
    /// Leave the sandbox up afterwards, to try more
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
        std::fs::write(folder.path().join("shop.yaml"), include_str!("demo-workload.yaml"))
            .map_err(cannot)?;
        let program = std::env::current_exe().map_err(cannot)?;
        let stage = Stage {
            dir: folder.path().to_owned(),
            program,
            format: global.output,
            keep: self.keep,
        };

        let played = tokio::select! {
            played = self.play(&stage) => played,
            _ = tokio::signal::ctrl_c() => Err(Error::blocked("the demo was interrupted")),
        };
        if played.is_err() {
            _ = poolkeeper_sandbox::down(&stage.dir).await;
        }
        played?;
        let kept = self.keep.then(|| folder.keep());
        let took = Interval::seconds(began.elapsed().as_secs());
        global.output.print(&json!({"dir": kept.as_deref().map(Path::to_string_lossy)}), || match &kept {
            Some(dir) => format!("\nThe sandbox is still up. {}", how_to_use(dir)),
            None => format!("\nThat took {took}. Next:\n  poolkeeper demo --keep   to try more\n  poolkeeper import        for your own cluster"),
        })?;
        Ok(Exit::Done)
    }

    async fn play(&self, stage: &Stage) -> Result<()> {
        for (title, commands) in SCENES.into_iter().chain((!self.keep).then_some(CLEAN_UP)) {
            stage.scene(title, commands).await?;
        }
        Ok(())
    }
}

impl Stage {
    async fn scene(&self, title: &str, commands: &[&str]) -> Result<()> {
        self.say(format!("\n{}", style(format!("# {title}")).cyan().bold()));
        for line in commands {
            self.say(format!("\n{}", style(format!("$ {line}")).bold()));
            let mut words = line.split(' ');
            let program = if words.next() == Some("kubectl") {
                self.dir.join("bin/kubectl")
            } else {
                self.program.clone()
            };
            let mut command = tokio::process::Command::new(program);
            // Whatever cluster the caller's environment names, the demo touches only its own.
            command
                .args(words)
                .current_dir(&self.dir)
                .env("KUBECONFIG", self.dir.join("kubeconfig"));
            command
                .env("POOLKEEPER_SITE", crate::files::site::FILE_NAME)
                .stdin(Stdio::null())
                .kill_on_drop(true);
            if !self.keep {
                // Should the demo be killed, its sandbox goes too.
                command.env(TIED_TO, std::process::id().to_string());
            }
            if self.format != Format::Table {
                command.stdout(std::io::stderr());
            }
            let status = command
                .status()
                .await
                .map_err(|error| Error::failed(format!("cannot run `{line}`: {error}")))?;
            if !status.success() {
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
