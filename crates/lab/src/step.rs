//! Running the programs that do the lab's work, so that a failure names its step and its log.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

/// Where the lab's own tools are found, whatever the caller's `PATH` is.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const QUOTED_LINES: usize = 12;

/// A system tool, with untranslated output and no input.
pub fn tool(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", SYSTEM_PATH).env("LC_ALL", "C").stdin(Stdio::null());
    command
}

/// Runs a command and returns what it printed. A failure quotes its standard error.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot start {program}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}: {}", output.status, said.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Does one named piece of work, and reports on standard error how long it took.
pub fn step<T>(title: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    let value = work().with_context(|| format!("cannot {title}"))?;
    eprintln!("lab: {title}: {:.1} s", started.elapsed().as_secs_f32());
    Ok(value)
}

/// Asks until `condition` holds. An error from it ends the wait.
pub fn wait_for(
    what: &str,
    limit: Duration,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let started = Instant::now();
    while !condition()? {
        ensure!(started.elapsed() <= limit, "waited {} s for {what}", limit.as_secs());
        thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(10), MAX_PAUSE));
    }
    Ok(())
}

const MAX_PAUSE: Duration = Duration::from_millis(400);

/// Does the work for all items at once, and lets all of it end before reporting the first failure.
pub fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().try_for_each(joined)
    })
}

/// The result of a thread; its panic goes on in the caller.
pub fn joined<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Waits for a future on a thread of its own, because the caller may be an async test, where no
/// runtime can be started.
pub fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> Result<T> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(work))
    };
    thread::scope(|scope| joined(scope.spawn(run)))
}

/// A file that collects the output of commands.
#[derive(derive_more::Display)]
#[display("{}", path.display())]
pub struct Log {
    path: PathBuf,
}

impl Log {
    pub fn new(path: PathBuf) -> Log {
        Log { path }
    }

    pub fn open(&self) -> Result<File> {
        let file = File::options().create(true).append(true).open(&self.path);
        file.with_context(|| format!("cannot write {self}"))
    }

    pub fn note(&self, text: &str) -> Result<()> {
        Ok(writeln!(self.open()?, "{text}")?)
    }

    /// Runs a command with its output in this log.
    pub fn run(&self, command: &mut Command) -> Result<()> {
        let status = command.stdout(self.open()?).stderr(self.open()?).status();
        let status =
            status.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        ensure!(status.success(), "{status}; {}", self.ending());
        Ok(())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.path).unwrap_or_default()).into_owned()
    }

    /// Where the log is and how it ends, for an error message.
    pub fn ending(&self) -> String {
        let text = self.text();
        let quoted = text.lines().tail(QUOTED_LINES).map(|line| format!("\n  | {line}")).join("");
        format!("the log is {self}{quoted}")
    }
}

/// Writes a file, and the folders above it.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
    .with_context(|| format!("cannot remove {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_step_and_quotes_the_end_of_its_log() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("count.log");
        let log = Log::new(path.clone());
        let error = step("count", || log.run(tool("sh").args(["-c", "seq 30; exit 7"])));
        let message = format!("{:#}", error.unwrap_err());
        let start =
            format!("cannot count: exit status: 7; the log is {}\n  | 19\n", path.display());
        assert!(message.starts_with(&start), "{message}");
        assert!(message.ends_with("  | 30"), "{message}");
    }
}
