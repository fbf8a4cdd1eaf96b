//! The daemon: a real control plane, and a simulated cloud whose machines run simulated kubelets.

/// Writes a line to the daemon's log.
macro_rules! log {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let line = format!($($argument)*);
        let _ = writeln!(std::io::stderr(), "{:.3} {line}", jiff::Timestamp::now());
    }};
}

mod admission;
mod cloud;
mod cloud_controller;
mod components;
mod control_plane;
mod device_plugin;
mod joining;
mod kubelet;
mod machine;
mod node_object;
mod pki;
mod pod_status;
mod pods;
mod processes;
mod server;

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use self::cloud::Cloud;
use self::kubelet::Kubelets;
use self::processes::Processes;
use crate::binaries::Binaries;
use crate::layout::{Layout, write_file};
use crate::{Error, lock};

/// The controller manager's own default.
const USUAL_NODE_GRACE: Duration = Duration::from_secs(50);
/// Beyond this many nodes, heartbeats within the usual grace would use up a small machine's CPU.
const LARGE_CLUSTER: usize = 500;
const LARGE_NODE_GRACE: Duration = Duration::from_mins(5);

/// What `up` leaves for the daemon to read.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub binaries: Binaries,
    pub node_grace: Option<Duration>,
    pub tied_to: Option<u32>,
}

impl Settings {
    fn first_node_grace(&self) -> Duration {
        self.node_grace.unwrap_or(USUAL_NODE_GRACE)
    }
}

#[derive(Debug, PartialEq)]
enum Stop {
    Signalled,
    StateRemoved,
    OwnerGone,
}

/// Runs the sandbox that [`up`](crate::up) prepared in `dir`, until it is told to stop. It starts a
/// session of its own, so it should be all that its process does.
pub async fn serve(dir: &Path) -> Result<(), Error> {
    let layout = Layout::at(dir);
    let settings = fs::read(layout.settings()).ok();
    let settings: Settings = settings
        .and_then(|text| serde_json::from_slice(&text).ok())
        .ok_or_else(|| Error::NotASandbox { dir: layout.dir.clone() })?;
    // This fails for a group leader: a job that someone started by hand, in their own session.
    let _ = nix::unistd::setsid();
    crate::install_tls();
    let pid_file = claim(&layout).await?;

    let mut processes = Processes::new(&layout)?;
    let outcome = tokio::select! {
        stop = told_to_stop(&layout, &pid_file, settings.tied_to) => stop,
        Err(error) = run(&layout, &settings, &mut processes) => Err(error),
    };
    processes.stop().await;
    match outcome {
        Ok(stop) => {
            log!("stopped: {stop:?}");
            if stop == Stop::OwnerGone { layout.clear() } else { Ok(()) }
        }
        Err(error) => {
            let _ = write_file(&layout.failure(), &error.to_string(), 0o600);
            Err(error)
        }
    }
}

/// Returns only when something has failed for good.
async fn run(
    layout: &Layout,
    settings: &Settings,
    processes: &mut Processes,
) -> Result<Infallible, Error> {
    let plane = control_plane::start(layout, settings, processes).await?;
    layout.publish(&plane.kubeconfig, &settings.binaries.kubectl)?;
    let listener = server::listen(layout)?;
    log!("ready, with the API server at {}", plane.endpoint);

    let (kubelets, arrivals) = Kubelets::new(plane.client.clone(), settings.first_node_grace());
    let cloud = Cloud::new(kubelets.clone(), plane);
    // Tasks of their own, so that a burst of events never delays a request or the order to stop.
    let mut tasks = tokio::task::JoinSet::new();
    tasks.spawn(kubelets.clone().watch_nodes());
    tasks.spawn(pods::watch(kubelets.clone(), arrivals));
    tasks.spawn(cloud_controller::run(cloud.clone(), kubelets.client.clone()));
    tasks.spawn(server::accept(listener, cloud));
    tokio::select! {
        failed = supervise(processes, settings, &kubelets) => failed,
        ended = tasks.join_next() => Err(Error::Daemon(format!("the simulation ended: {ended:?}"))),
    }
}

/// Keeps the control plane running, and lengthens the default node grace when it is outgrown.
async fn supervise(
    processes: &mut Processes,
    settings: &Settings,
    kubelets: &Kubelets,
) -> Result<Infallible, Error> {
    let mut may_lengthen = settings.node_grace.is_none();
    loop {
        sleep(Duration::from_millis(500)).await;
        processes.restart_ended()?;
        if may_lengthen && kubelets.count() > LARGE_CLUSTER {
            may_lengthen = false;
            log!("more than {LARGE_CLUSTER} nodes: the node grace becomes {LARGE_NODE_GRACE:?}");
            processes.replace(components::controller_manager(settings, LARGE_NODE_GRACE)).await?;
            kubelets.set_node_grace(LARGE_NODE_GRACE);
        }
    }
}

async fn claim(layout: &Layout) -> Result<File, Error> {
    let path = layout.pid_file();
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(&path)
        .map_err(Error::file("open", &path))?;
    // Whoever asks whether a daemon runs holds the lock for a moment.
    let Ok(locked) = timeout(Duration::from_secs(2), lock::acquire(&file)).await else {
        let dir = layout.dir.display();
        return Err(Error::Input(format!("the sandbox in {dir} is running already")));
    };
    locked
        .and_then(|()| file.set_len(0))
        .and_then(|()| writeln!(file, "{}", std::process::id()))
        .map_err(Error::file("write", &path))?;
    Ok(file)
}

async fn told_to_stop(layout: &Layout, pid_file: &File, owner: Option<u32>) -> Result<Stop, Error> {
    let listen = |kind| {
        signal(kind).map_err(|cause| Error::Daemon(format!("cannot listen for signals: {cause}")))
    };
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let path = layout.pid_file();
    let inode = pid_file.metadata().map_err(Error::file("read", &path))?.ino();
    loop {
        // A new sandbox in the same folder has a pid file too, but another one.
        if !path.metadata().is_ok_and(|found| found.ino() == inode) {
            return Ok(Stop::StateRemoved);
        }
        if owner.is_some_and(has_ended) {
            return Ok(Stop::OwnerGone);
        }
        tokio::select! {
            _ = terminate.recv() => return Ok(Stop::Signalled),
            _ = interrupt.recv() => return Ok(Stop::Signalled),
            () = sleep(Duration::from_millis(100)) => {}
        }
    }
}

fn has_ended(pid: u32) -> bool {
    let is_zombie = fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z')));
    let probe = i32::try_from(pid).map(|pid| nix::sys::signal::kill(Pid::from_raw(pid), None));
    is_zombie || matches!(probe, Err(_) | Ok(Err(Errno::ESRCH)))
}

fn random_hex<const BYTES: usize>() -> String {
    hex::encode(rand::random::<[u8; BYTES]>())
}
