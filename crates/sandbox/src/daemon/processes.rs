//! The control plane's processes, which never outlive the daemon.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tokio::process::{Child, Command};

use crate::Error;
use crate::layout::Layout;

/// A component that ends this many times in a row, each time soon after starting, is given up.
const MOST_RESTARTS: u32 = 5;
const SETTLED_AFTER: Duration = Duration::from_secs(60);

pub struct Component {
    pub name: &'static str,
    pub program: PathBuf,
    /// Paths in them start at the state folder.
    pub arguments: Vec<String>,
    /// Unix sockets that it leaves behind when killed, and then cannot bind again.
    pub sockets: &'static [&'static str],
}

pub struct Processes {
    layout: Layout,
    /// A shell that leads the components' process group, and kills that group when its input
    /// closes. Only the daemon holds the other end, so this works after `kill -9` too.
    guard: Child,
    running: Vec<Running>,
}

struct Running {
    component: Component,
    child: Child,
    since: Instant,
    restarts: u32,
}

impl Processes {
    pub fn new(layout: &Layout) -> Result<Self, Error> {
        let shell = Path::new("/bin/sh");
        let guard = Command::new(shell)
            .args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(Error::file("run", shell))?;
        Ok(Self { layout: layout.clone(), guard, running: Vec::new() })
    }

    pub fn start(&mut self, component: Component) -> Result<(), Error> {
        let child = self.spawn(&component)?;
        self.running.push(Running { component, child, since: Instant::now(), restarts: 0 });
        Ok(())
    }

    fn spawn(&self, component: &Component) -> Result<Child, Error> {
        let path = self.layout.log(component.name);
        let open = || File::options().create(true).append(true).open(&path);
        let log = || open().map_err(Error::file("open", &path));
        let group = self.guard.id().and_then(|pid| pid.try_into().ok()).ok_or_else(guard_ended)?;
        // The environment could reconfigure them: etcd reads any ETCD_ variable as a flag.
        let harmless = ["PATH", "LD_LIBRARY_PATH", "GOGC"].into_iter();
        let inherited = harmless.filter_map(|name| Some((name, std::env::var_os(name)?)));
        for socket in component.sockets {
            let _ = std::fs::remove_file(self.layout.state().join(socket));
        }
        log!("starting {}", component.program.display());
        Command::new(&component.program)
            .args(&component.arguments)
            .current_dir(self.layout.state())
            .env_clear()
            .envs(inherited)
            .process_group(group)
            .stdin(Stdio::null())
            .stdout(log()?)
            .stderr(log()?)
            .spawn()
            .map_err(Error::file("run", &component.program))
    }

    /// Fails if any component has ended.
    pub fn check(&mut self) -> Result<(), Error> {
        self.first_ended().map_or(Ok(()), |(index, status)| Err(self.ended(index, status)))
    }

    /// Restarts a component that has ended, and fails once that has stopped helping.
    pub fn restart_ended(&mut self) -> Result<(), Error> {
        if !matches!(self.guard.try_wait(), Ok(None)) {
            return Err(guard_ended());
        }
        let Some((index, status)) = self.first_ended() else { return Ok(()) };
        let old = &self.running[index];
        log!("{} ended ({status})", old.component.name);
        let restarts = if old.since.elapsed() < SETTLED_AFTER { old.restarts + 1 } else { 1 };
        if restarts > MOST_RESTARTS {
            return Err(self.ended(index, status));
        }
        let child = self.spawn(&old.component)?;
        let running = &mut self.running[index];
        running.child = child;
        running.since = Instant::now();
        running.restarts = restarts;
        Ok(())
    }

    /// Starts a component in the place of the one that has its name.
    pub async fn replace(&mut self, component: Component) -> Result<(), Error> {
        let namesake = |running: &Running| running.component.name == component.name;
        if let Some(index) = self.running.iter().position(namesake) {
            let _ = self.running.remove(index).child.kill().await;
        }
        self.start(component)
    }

    fn first_ended(&mut self) -> Option<(usize, ExitStatus)> {
        let statuses =
            self.running.iter_mut().map(|running| running.child.try_wait().ok().flatten());
        statuses.enumerate().find_map(|(index, status)| Some((index, status?)))
    }

    fn ended(&self, index: usize, status: ExitStatus) -> Error {
        self.component_error(self.running[index].component.name, format!("ended ({status})"))
    }

    pub fn component_error(&self, name: &'static str, problem: String) -> Error {
        Error::Component { name, problem, log_tail: self.layout.log_tail(name) }
    }

    /// Kills the components outright, since their data is about to be thrown away.
    pub async fn stop_components(&mut self) {
        for mut running in self.running.drain(..).rev() {
            let _ = running.child.kill().await;
        }
    }

    pub async fn stop(mut self) {
        self.stop_components().await;
        drop(self.guard.stdin.take());
        let _ = self.guard.wait().await;
    }
}

fn guard_ended() -> Error {
    Error::Daemon("the shell that guards the sandbox's processes was killed".into())
}
