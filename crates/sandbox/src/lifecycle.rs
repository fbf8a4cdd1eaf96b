//! Starting and stopping the daemon.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use poolkeeper_model::Interval;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::binaries::Binaries;
use crate::client::Client;
use crate::daemon::Settings;
use crate::error::is_absent;
use crate::layout::{Layout, write_file};
use crate::protocol::Request;
use crate::{Error, Faults, lock};

const NODE_GRACES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(24);
/// Longer than the daemon's own limits, which give a better message.
const START_LIMIT: Duration = Duration::from_mins(10);
const STOP_LIMIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The start of a command line that runs [`serve`](crate::serve). The folder is appended.
    pub daemon: Vec<OsString>,
    /// A folder of programs that each take the place of the pinned one. The default is
    /// `$POOLKEEPER_SANDBOX_BIN`.
    pub binaries: Option<PathBuf>,
    /// How long a node may be silent before it counts as unreachable. The default is 50 s, and
    /// 5 minutes once there have been more than 500 nodes.
    pub node_grace: Option<Duration>,
    /// The sandbox stops, and removes its files, once this process is gone.
    pub tied_to: Option<u32>,
}

/// Starts a sandbox without nodes in `dir`, and returns once its control plane works. One that is
/// running is left as it is; one that has stopped starts afresh.
pub async fn up(dir: &Path, options: &Options) -> Result<(), Error> {
    let layout = Layout::at(dir);
    let node_grace = options.node_grace;
    if let Some(given) = node_grace.filter(|grace| !NODE_GRACES.contains(grace)).map(Interval) {
        return Err(Error::Input(format!("the node grace must be from 1s to 24h, not {given}")));
    }
    if layout.dir.to_str().is_none_or(str::is_empty) {
        return Err(Error::Input(format!("the folder's name {dir:?} is empty or not UTF-8")));
    }
    if answers(&layout).await {
        return Ok(());
    }
    layout.check_vacant()?;
    let binaries = Binaries::find(options.binaries.as_deref()).await?;

    fs::create_dir_all(&layout.dir).map_err(Error::file("create", &layout.dir))?;
    let _turn = take_turn(&layout).await?;
    let started = Instant::now();
    // Another `up` may have been first, or may have been interrupted and left its daemon starting.
    while running_daemon(&layout)?.is_some() {
        if answers(&layout).await {
            return Ok(());
        }
        pause(&layout, started).await?;
    }

    prepare(&layout, &Settings { binaries, node_grace, tied_to: options.tied_to })?;
    let mut daemon = spawn(&layout, &options.daemon)?;
    while !answers(&layout).await {
        if let Ok(Some(status)) = daemon.try_wait() {
            let unexplained =
                |_| format!("the sandbox's daemon ended ({status})\n{}", layout.log_tail("daemon"));
            let reason = fs::read_to_string(layout.failure()).unwrap_or_else(unexplained);
            return Err(Error::Daemon(reason));
        }
        if let Err(error) = pause(&layout, started).await {
            let _ = daemon.kill().await;
            return Err(error);
        }
    }
    Ok(())
}

/// Rewrites a sandbox's site file with another provider in the place of its own. `provider` is one
/// line of YAML, like `cloud: {openstack: {cloud: lab}}`.
pub fn replace_provider(dir: &Path, provider: &str) -> Result<(), Error> {
    let layout = Layout::at(dir);
    layout.check_vacant()?;
    layout.write_site(provider)
}

/// Stops the sandbox in `dir`, if there is one, and removes its files. The folder itself stays.
pub async fn down(dir: &Path) -> Result<(), Error> {
    let layout = Layout::at(dir);
    if !layout.dir.is_dir() {
        return Ok(());
    }
    // First, because an `up` keeps its turn for as long as its daemon is starting.
    stop_daemon(&layout).await?;
    let _turn = take_turn(&layout).await?;
    stop_daemon(&layout).await?;
    layout.clear()
}

/// One `up` or `down` at a time changes a folder.
async fn take_turn(layout: &Layout) -> Result<File, Error> {
    let folder = File::open(&layout.dir).map_err(Error::file("open", &layout.dir))?;
    lock::acquire(&folder).await.map_err(Error::file("lock", &layout.dir))?;
    Ok(folder)
}

/// The daemon listens only once everything works.
async fn answers(layout: &Layout) -> bool {
    Client::new(&layout.dir).call::<Faults>(&Request::Faults).await.is_ok()
}

async fn pause(layout: &Layout, started: Instant) -> Result<(), Error> {
    if started.elapsed() > START_LIMIT {
        return Err(Error::Daemon(format!(
            "the sandbox's daemon did not answer within {}; run `poolkeeper sandbox down` and try \
             again\n{}",
            Interval(START_LIMIT),
            layout.log_tail("daemon")
        )));
    }
    sleep(POLL).await;
    Ok(())
}

/// The pid file, if a daemon holds its lock.
fn running_daemon(layout: &Layout) -> Result<Option<File>, Error> {
    let path = layout.pid_file();
    let file = match File::open(&path) {
        Err(error) if is_absent(&error) => return Ok(None),
        opened => opened.map_err(Error::file("open", &path))?,
    };
    let free = lock::try_acquire(&file).map_err(Error::file("lock", &path))?;
    Ok((!free).then_some(file))
}

async fn stop_daemon(layout: &Layout) -> Result<(), Error> {
    let Some(file) = running_daemon(layout)? else { return Ok(()) };
    let path = layout.pid_file();
    // Removing the file asks the daemon to stop, with no risk of signalling the wrong process.
    let _ = fs::remove_file(&path);
    if timeout(STOP_LIMIT, lock::acquire(&file)).await.is_ok() {
        return Ok(());
    }
    // It still holds the lock, so the pid is still its own.
    let pid = io::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok());
    if let Some(pid) = pid.filter(|pid| *pid > 1) {
        let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
    }
    match timeout(STOP_LIMIT, lock::acquire(&file)).await {
        Ok(locked) => locked.map_err(Error::file("lock", &path)),
        Err(_) => Err(Error::Daemon(format!(
            "the daemon of the sandbox in {} does not stop; end it by hand and try again",
            layout.dir.display()
        ))),
    }
}

fn prepare(layout: &Layout, settings: &Settings) -> Result<(), Error> {
    layout.clear()?;
    for folder in [layout.state(), layout.logs()] {
        DirBuilder::new().mode(0o700).create(&folder).map_err(Error::file("create", &folder))?;
    }
    let path = layout.settings();
    let text = serde_json::to_string(settings)
        .map_err(|error| Error::file("write", &path)(error.into()))?;
    write_file(&path, &text, 0o600)
}

fn spawn(layout: &Layout, command: &[OsString]) -> Result<Child, Error> {
    let Some((program, arguments)) = command.split_first() else {
        return Err(Error::Input("no command was given for the sandbox's daemon".into()));
    };
    let path = layout.log("daemon");
    let log = File::create(&path).map_err(Error::file("create", &path))?;
    Command::new(program)
        .args(arguments)
        .arg(&layout.dir)
        .stdin(Stdio::null())
        .stdout(log.try_clone().map_err(Error::file("open", &path))?)
        .stderr(log)
        .spawn()
        .map_err(Error::file("run", Path::new(program)))
}
