//! A command that runs, and what it left behind.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

const PATIENCE: Duration = Duration::from_mins(3);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        // Brisk at first, then easy on a busy machine.
        let pauses = (Duration::from_millis(10), Duration::from_millis(500));
        std::thread::sleep((started.elapsed() / 5).clamp(pauses.0, pauses.1));
    }
}

/// It is killed when dropped.
pub struct Running {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    terminal: Option<Terminal>,
}

struct Terminal {
    keyboard: File,
    screen: JoinHandle<()>,
}

impl Running {
    pub fn start(command: Command) -> Self {
        Self::with(command, Stdio::null(), None)
    }

    pub fn with_input(command: Command, input: &str) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes()).unwrap();
        file.rewind().unwrap();
        Self::with(command, file.into(), None)
    }

    /// All that the terminal shows counts as standard error.
    pub fn on_terminal(mut command: Command) -> Self {
        let size = Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = openpty(&size, None).unwrap();
        // Clones are closed on exec, so the children of other tests do not keep the terminal open.
        let (near, far) = (pty.master.try_clone().unwrap(), pty.slave.try_clone().unwrap());
        drop(pty);
        command.env("TERM", "xterm-256color");
        let far = File::from(far);
        let mut running = Self::with(command, far.try_clone().unwrap().into(), Some(far));
        let keyboard = File::from(near);
        let (mut from, mut to) = (keyboard.try_clone().unwrap(), running.stderr.reopen().unwrap());
        // A terminal reports its end as an error.
        let screen = std::thread::spawn(move || drop(io::copy(&mut from, &mut to)));
        running.terminal = Some(Terminal { keyboard, screen });
        running
    }

    fn with(mut command: Command, input: Stdio, terminal: Option<File>) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let to = |file: &NamedTempFile| terminal.as_ref().unwrap_or(file.as_file()).try_clone();
        command.stdin(input).stdout(to(&stdout).unwrap()).stderr(to(&stderr).unwrap());
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let line = words.join(" ");
        Self { line, child: command.spawn().unwrap(), stdout, stderr, terminal: None }
    }

    /// Its standard output and standard error so far.
    pub fn said(&self) -> String {
        text(&self.stdout) + &text(&self.stderr)
    }

    #[track_caller]
    pub fn wait_for(&mut self, wanted: &str) {
        wait_until(&format!("`{}` says {wanted:?}", self.line), || {
            self.has_ended() || self.said().contains(wanted)
        });
        let said = self.said();
        assert!(said.contains(wanted), "`{}` ended without {wanted:?}:\n{said}", self.line);
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn type_in(&mut self, keys: &str) {
        self.terminal.as_mut().unwrap().keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill(Pid::from_raw(self.id() as i32), signal).unwrap();
        }
    }

    /// As `kill -9` does.
    pub fn kill(mut self) -> Output {
        self.signal(Signal::SIGKILL);
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        wait_until(&format!("`{}` ends", self.line), || self.has_ended());
        if let Some(terminal) = self.terminal.take() {
            terminal.screen.join().unwrap();
        }
        let status = self.child.wait().unwrap();
        Output {
            line: self.line.clone(),
            status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended() {
            let _ = self.child.kill();
            let _ = self.child.wait();
            eprintln!("`{}` was still running, and had said:\n{}", self.line, self.said());
        }
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned()
}

pub struct Output {
    line: String,
    /// As a shell has it: 128 and the signal's number, after a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected the status {status} from {self}");
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.contains(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.contains(text), "did not expect {text:?} from {self}");
        self
    }

    pub fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { line, status, stdout, stderr } = self;
        write!(f, "`{line}`, which exited {status}\n-- stdout\n{stdout}-- stderr\n{stderr}")
    }
}
