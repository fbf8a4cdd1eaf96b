//! `diagnose` on very large logs: its time beside grep's, and its peak memory.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::Args;
use nix::sys::resource::{UsageWho, getrusage};

use crate::process::run;
use crate::report::{Report, timed};

const MOST_MEGABYTES: f64 = 50.0;
const FAILURE: &str = "FAILED! => {\"changed\": false, \"msg\": \"Could not get lock\"}";
const ROW: &str = "ok=1    changed=0    unreachable=0    failed=1    skipped=0";

/// Diagnose logs of 500 MB, beside grep
#[derive(Args)]
pub struct Diagnose {
    /// The size of each log
    #[arg(long, default_value_t = 500, value_name = "N")]
    megabytes: usize,
    /// How many rounds count
    #[arg(long, default_value_t = 9, value_name = "N")]
    rounds: u32,
}

/// A log's name, and the piece that it repeats, given the piece's number.
type Shape = (&'static str, fn(usize) -> String);

const SHAPES: [Shape; 4] = [
    ("one long run", |task| {
        let results: String = (0..200).map(|host| format!("changed: [worker-{host}]\n")).collect();
        format!("\nTASK [kubernetes/node : Step {task}] {}\n{results}", "*".repeat(40))
    }),
    ("one huge line", |piece| match piece {
        0 => "fatal: [worker-0]: FAILED! => {\"msg\": \"".into(),
        _ => "many words ".repeat(1000),
    }),
    ("very many hosts", |host| format!("fatal: [worker-{host}]: {FAILURE}\n")),
    ("very many runs", |run| {
        let results: String = (0..20).map(|host| format!("ok: [worker-{host}]\n")).collect();
        format!("PLAY [{run}] ***\nTASK [Step] ***\n{results}PLAY RECAP ***\nworker-0 : {ROW}\n")
    }),
];

impl Diagnose {
    pub fn measure(self, poolkeeper: &Path) -> Result<Report> {
        let folder = tempfile::tempdir()?;
        let diagnose =
            |log: &Path| run(Command::new(poolkeeper).args(["diagnose", "-o", "json"]).arg(log));
        let (usual, other) = (folder.path().join("usual.log"), folder.path().join("other.log"));
        for (number, (name, piece)) in SHAPES.into_iter().enumerate() {
            let log = if number == 0 { &usual } else { &other };
            self.write(log, piece)?;
            let took = timed(|| {
                let result = String::from_utf8(diagnose(log)?)?;
                let is_right = result.contains("\"last_failed_task\": \"The last\"");
                ensure!(is_right, "{name} was misjudged");
                Ok(())
            })?;
            eprintln!("bench: {name}: {took:.2?}; the peak so far is {:.1} MB", peak_megabytes()?);
        }
        // The kernel keeps one peak for all children, so this is read before grep is one.
        let peak = peak_megabytes()?;
        ensure!(peak < MOST_MEGABYTES, "it took {peak:.1} MB, and may take {MOST_MEGABYTES}");

        let ours = |_| timed(|| diagnose(&usual));
        let pattern = "^(TASK|fatal|failed)|: ok=";
        let grep = |_| timed(|| run(Command::new("grep").args(["-cE", pattern]).arg(&usual)));
        let (size, shapes) = (self.megabytes, SHAPES.len());
        Report::of_rounds(
            format!("A log of {size} MB; peak memory {peak:.1} MB over its {shapes} shapes"),
            self.rounds,
            &[("`poolkeeper diagnose`", &ours), ("`grep -cE`", &grep)],
        )
    }

    /// Every log ends in a failure, so that a right answer shows that all of it was read.
    fn write(&self, path: &Path, piece: fn(usize) -> String) -> Result<()> {
        let mut log = BufWriter::new(File::create(path)?);
        writeln!(log, "PLAY [Scale] ***\nTASK [The first] ***")?;
        let mut left = self.megabytes * 1_000_000;
        for piece in (0..).map(piece) {
            log.write_all(piece.as_bytes())?;
            left = left.saturating_sub(piece.len());
            if left == 0 {
                break;
            }
        }
        writeln!(log, "\nTASK [The last] ***\nfatal: [worker-0]: {FAILURE}")?;
        writeln!(log, "PLAY RECAP ***\nworker-0 : {ROW}")?;
        Ok(log.flush()?)
    }
}

fn peak_megabytes() -> Result<f64> {
    Ok(getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 * 1024.0 / 1e6)
}
