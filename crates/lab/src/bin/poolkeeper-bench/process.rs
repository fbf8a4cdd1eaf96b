//! Running a process, and what it costs: its time, its processor time and its memory.

use std::fs;
use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

/// Linux counts processor time in hundredths of a second, whatever its timer.
const TICKS_PER_SECOND: f64 = 100.0;
const TIME: &str = "/usr/bin/time";

/// Runs a command and returns what it printed. A failure quotes the end of what it said.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let ending = |bytes: &[u8]| {
        String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(2000)..]).into_owned()
    };
    let (stdout, stderr) = (ending(&output.stdout), ending(&output.stderr));
    bail!("{command:?} ended with {}:\n{stdout}{stderr}", output.status)
}

/// The same, with more arguments: the line, split at its spaces.
pub fn run_line(mut command: Command, line: &str) -> Result<Vec<u8>> {
    run(command.args(line.split(' ')))
}

/// It ends when it is dropped.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Result<Self> {
        Self::with_streams(command.stdout(Stdio::null()).stderr(Stdio::null()))
    }

    /// Its output goes where the command says.
    pub fn with_streams(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).spawn();
        child.map(Self).with_context(|| format!("cannot start {command:?}"))
    }

    pub fn processor_seconds(&self) -> Result<f64> {
        processor_seconds(self.0.id())
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        Ok(megabytes(line.context("it has ended")?.trim().trim_end_matches(" kB").parse()?))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn megabytes(kibibytes: f64) -> f64 {
    kibibytes * 1024.0 / 1e6
}

pub fn processor_seconds(process: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: Result<f64, _> = fields.skip(11).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}

#[derive(Default)]
pub struct Cost {
    pub time: Duration,
    pub processor_seconds: f64,
    pub peak_megabytes: f64,
}

impl Cost {
    /// Of this and then another.
    pub fn then(self, next: Self) -> Self {
        Self {
            time: self.time + next.time,
            processor_seconds: self.processor_seconds + next.processor_seconds,
            peak_megabytes: self.peak_megabytes.max(next.peak_megabytes),
        }
    }
}

/// Runs a command under GNU time. The kernel would count our own memory towards a child's.
pub fn cost_of(command: &Command, output: impl Into<Stdio>) -> Result<Cost> {
    let (figures, mut errors) = (tempfile::NamedTempFile::new()?, tempfile::tempfile()?);
    let mut timed = Command::new(TIME);
    timed.args(["--format=%U %S %M", "--output"]).arg(figures.path());
    timed.arg(command.get_program()).args(command.get_args());
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let began = Instant::now();
    let status = timed.stdin(Stdio::null()).stdout(output).stderr(errors.try_clone()?).status();
    let time = began.elapsed();
    let status =
        status.with_context(|| format!("cannot start {TIME}; install the package time"))?;

    let mut said = String::new();
    errors.rewind()?;
    errors.read_to_string(&mut said)?;
    let ending = &said[said.floor_char_boundary(said.len().saturating_sub(2000))..];
    ensure!(status.success(), "{command:?} ended with {status}:\n{ending}");
    let figures = fs::read_to_string(figures.path())?;
    let figures: Vec<f64> = figures.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let &[user, system, kibibytes] = figures.as_slice() else { bail!("{TIME} gave no figures") };
    Ok(Cost { time, processor_seconds: user + system, peak_megabytes: megabytes(kibibytes) })
}
