//! Child processes that end with the work that started them.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use nix::sys::signal::{SigHandler, Signal, killpg, signal};
use nix::unistd::Pid;
use secrecy::SecretString;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::output::{Lines, Tail};
use crate::{Output, Redactor};

/// No playbook, provider plugin or hook needs it, and some print their environment.
pub const SERVER_TOKEN_VARIABLE: &str = "POOLKEEPER_TOKEN";

/// Becomes the program, beside a watcher that interrupts it when our end of its input closes. The
/// kernel's own signal will not do: it can come once for each of our threads, and a second
/// interrupt means "quit now". The watcher is in the program's group, so the ID is not reused.
const INTERRUPT_ONCE: &str = r#"exec 3<&0
(read -r _ <&3 || kill -INT $$) >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-"#;

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("cannot start {program}: {cause}; check that it is installed and on the PATH")]
    Start { program: String, cause: io::Error },
    #[error("cannot read from {program}: {cause}")]
    Read { program: String, cause: io::Error },
    #[error("{program} was stopped because it had not finished after {limit:?}")]
    TimedOut { program: String, limit: Duration },
}

/// A program to run, with no shell in between and no terminal to prompt on.
pub struct Program {
    name: String,
    command: Command,
    redactor: Redactor,
}

impl Program {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let name = program.as_ref().to_string_lossy().into_owned();
        let mut command = Command::new(program);
        command.env_remove(SERVER_TOKEN_VARIABLE);
        Self { name, command, redactor: Redactor::default() }
    }

    /// Any user of this machine can read arguments, so secrets belong in the input.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn in_folder(mut self, folder: &std::path::Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Keeps this secret out of the [`Output`].
    pub fn hiding(mut self, secret: &SecretString) -> Self {
        self.redactor.add(secret);
        self
    }

    /// Runs it to its end. It is killed, with all it started, at the limit or when this is dropped.
    pub async fn run(self, input: &[u8], limit: Duration) -> Result<Output, ProcessError> {
        let (program, redactor) = (self.name.clone(), self.redactor.clone());
        let (mut child, mut stdin, stdout, stderr) = self.spawn().await?;
        let feed = async move {
            // A program may end without reading its input; its status says whether that is bad.
            let _ = stdin.write_all(input).await;
            Ok(())
        };
        let finish = async {
            let ((), stdout, stderr) =
                tokio::try_join!(feed, collect(stdout, &redactor), collect(stderr, &redactor))?;
            Ok(Output { code: child.wait().await?.code(), stdout, stderr })
        };
        match tokio::time::timeout(limit, finish).await {
            Ok(result) => result.map_err(|cause| ProcessError::Read { program, cause }),
            Err(_) => Err(ProcessError::TimedOut { program, limit }),
        }
    }

    /// Starts it, and hands over its three streams.
    pub async fn spawn(
        self,
    ) -> Result<(Child, ChildStdin, ChildStdout, ChildStderr), ProcessError> {
        let Self { name: program, mut command, .. } = self;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        supervise(&mut command);
        let started = start(command).await.and_then(|mut child| {
            match (child.0.stdin.take(), child.0.stdout.take(), child.0.stderr.take()) {
                (Some(stdin), Some(stdout), Some(stderr)) => Ok((child, stdin, stdout, stderr)),
                _ => Err(io::ErrorKind::BrokenPipe.into()),
            }
        });
        started.map_err(|cause| ProcessError::Start { program, cause })
    }

    /// Starts a program that must be allowed to shut down cleanly, as Terraform must to save its
    /// state. It writes to files, which outlast us as a pipe would not, and holds any lock on them
    /// for as long as it lives.
    pub fn spawn_gently(self, stdout: File, stderr: File) -> Result<GentleChild, ProcessError> {
        let wanted = self.command.as_std();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", INTERRUPT_ONCE, "sh"]).arg(wanted.get_program()).args(wanted.get_args());
        for (name, value) in wanted.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        if let Some(folder) = wanted.get_current_dir() {
            shell.current_dir(folder);
        }
        shell.stdin(Stdio::piped()).stdout(stdout).stderr(stderr);
        leave_the_terminal(&mut shell);
        let mut child =
            shell.spawn().map_err(|cause| ProcessError::Start { program: self.name, cause })?;
        Ok(GentleChild { lifeline: child.stdin.take(), child })
    }
}

/// A running program that gets one SIGINT, and no more, when this is dropped or we die.
#[derive(Debug)]
pub struct GentleChild {
    child: tokio::process::Child,
    lifeline: Option<ChildStdin>,
}

impl GentleChild {
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await?;
        if let Some(mut lifeline) = self.lifeline.take() {
            // A line on its input makes the watcher exit without sending a signal.
            let _ = lifeline.write_all(b"\n").await;
        }
        Ok(status)
    }
}

/// A running program. Dropping it kills the program's whole process group.
#[derive(Debug)]
pub struct Child(tokio::process::Child);

impl Child {
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.wait().await
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // There is an ID only until the child is reaped, so it cannot be another process's yet.
        if let Some(id) = self.0.id().and_then(|id| i32::try_from(id).ok()) {
            let _ = killpg(Pid::from_raw(id), Signal::SIGKILL);
        }
    }
}

pub(crate) async fn collect(
    stream: impl AsyncRead + Unpin,
    redactor: &Redactor,
) -> io::Result<String> {
    let (mut lines, mut tail) = (Lines::new(stream), Tail::default());
    while let Some(line) = lines.next().await? {
        tail.push(redactor.redact(&line));
    }
    Ok(tail.into_text())
}

/// In a session of its own, the child gets no signal from the terminal and cannot prompt on it.
#[allow(unsafe_code)]
fn leave_the_terminal(command: &mut Command) {
    let prepare = || {
        nix::unistd::setsid()?;
        // A script that starts us in the background has us ignore SIGINT, and a child inherits that.
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }?;
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
}

/// Gives the child a session of its own, and on Linux has the kernel kill it when we die.
#[allow(unsafe_code)]
fn supervise(command: &mut Command) {
    let parent = nix::unistd::getpid();
    let prepare = move || {
        nix::unistd::setsid()?;
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        // We may have died before the signal was asked for.
        if nix::unistd::getppid() != parent {
            return Err(nix::errno::Errno::ESRCH.into());
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls. It neither allocates nor
    // takes a lock.
    unsafe { command.pre_exec(prepare) };
}

/// The kernel's signal comes when the *thread* that started a child ends, and a runtime's threads
/// come and go. So every child is started by one thread that lasts as long as the process.
async fn start(command: Command) -> io::Result<Child> {
    type Order = (Command, Handle, oneshot::Sender<io::Result<Child>>);
    static ORDERS: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (sender, orders) = mpsc::channel::<Order>();
        // Without the thread the channel is closed, which each caller reports.
        let _ = std::thread::Builder::new().name("child-starter".into()).spawn(move || {
            for (mut command, runtime, reply) in orders {
                let _entered = runtime.enter();
                // A child that nobody waits for any more is dropped here, and so killed.
                let _ = reply.send(command.spawn().map(Child));
            }
        });
        sender
    });
    let (reply, child) = oneshot::channel();
    let _ = ORDERS.send((command, Handle::current(), reply));
    child.await.unwrap_or_else(|_| Err(io::Error::other("no thread could be made to start it")))
}
