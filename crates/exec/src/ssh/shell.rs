//! A shell at the far end of one `ssh` process, which runs script after script from its input.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::task::JoinHandle;

use crate::output::{Lines, Tail, told};
use crate::process::collect;
use crate::{Child, Output, ProcessError, Program, Redactor, Script};

/// How long ssh has to say why it ended.
const STDERR_WAIT: Duration = Duration::from_millis(500);
const CHUNK: usize = 1 << 20;
/// The exit status with which ssh reports a failure of its own.
const SSH_FAILED: i32 = 255;

pub(super) struct Shell {
    ssh: Child,
    input: ChildStdin,
    output: Lines<ChildStdout>,
    stderr: JoinHandle<String>,
    /// Starts the line that ends a script. It is random so that no output is mistaken for it.
    end: String,
}

impl Shell {
    pub async fn start(ssh: Program) -> Result<Self, ProcessError> {
        let (ssh, input, output, errors) = ssh.spawn().await?;
        let stderr =
            tokio::spawn(async { collect(errors, &Redactor::default()).await.unwrap_or_default() });
        let end = format!("end-{:016x} ", RandomState::new().hash_one(()));
        Ok(Self { ssh, input, output: Lines::new(output), stderr, end })
    }

    /// Skips what login scripts print, up to this line. False where the connection ends first.
    pub async fn wait_for(&mut self, greeting: &str) -> bool {
        while let Ok(Some(line)) = self.output.next().await {
            if line.ends_with(greeting) {
                return true;
            }
        }
        false
    }

    /// Calls `listener` with each fact as it is told. `None` where the connection ends first.
    /// A shell whose run was dropped is out of step, and must be dropped too.
    pub async fn run(
        &mut self,
        script: &Script,
        listener: &mut (dyn FnMut(&str, &str) + Send),
    ) -> Option<Output> {
        let ending = format!("; printf '\\n%s%s\\n' '{}' \"$?\"\n", self.end);
        let text = [script.render().expose_secret(), &ending].concat();
        self.input.write_all(text.as_bytes()).await.ok()?;
        read_to_end(&mut self.output, &self.end, script, listener).await
    }

    /// The shell ends with the script, so that data which it leaves unread is never taken for code.
    pub async fn send(
        mut self,
        script: &Script,
        data: impl AsyncRead + Unpin,
        listener: &mut (dyn FnMut(&str, &str) + Send),
    ) -> io::Result<Output> {
        let ending = format!("; printf '\\n%s%s\\n' '{}' \"$?\"; exit; }} 3<&0\n", self.end);
        self.begin_stream(script, "", &ending).await?;
        let Self { ssh: _ssh, mut input, mut output, end, .. } = self;
        widen(&input);
        let feed = async move {
            let mut data = BufReader::with_capacity(CHUNK, data);
            match tokio::io::copy_buf(&mut data, &mut input).await {
                // The script has ended early, and its status says why.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                copied => copied.map(drop),
            }
        };
        let result =
            async { read_to_end(&mut output, &end, script, listener).await.ok_or_else(closed) };
        tokio::try_join!(feed, result).map(|((), output)| output)
    }

    /// What the script prints comes back through ssh's standard error, beside the stream.
    pub async fn fetch(
        mut self,
        script: &Script,
        mut sink: impl AsyncWrite + Unpin,
    ) -> io::Result<Output> {
        self.begin_stream(script, " >&3", "; exit; } 3>&1 1>&2\n").await?;
        let Self { mut ssh, output, stderr, input: _input, .. } = self;
        let stream = output.into_reader();
        widen(stream.get_ref());
        tokio::io::copy_buf(&mut BufReader::with_capacity(CHUNK, stream), &mut sink).await?;
        sink.flush().await?;
        let code = ssh.wait().await?.code();
        if code.is_none_or(|code| code == SSH_FAILED) {
            return Err(closed());
        }
        let said = tokio::time::timeout(STDERR_WAIT, stderr).await.ok().and_then(Result::ok);
        let stdout = script.redactor.redact(&said.unwrap_or_default());
        Ok(Output { code, stdout, stderr: String::new() })
    }

    /// Returns once the shell has read all of the code, and so reads no further ahead.
    async fn begin_stream(&mut self, script: &Script, to: &str, ending: &str) -> io::Result<()> {
        let ready = format!("{}ready", self.end);
        let code = script.render();
        let text = format!("{{ echo '{ready}'{to}; {}{ending}", code.expose_secret());
        self.input.write_all(text.as_bytes()).await?;
        self.wait_for(&ready).await.then_some(()).ok_or_else(closed)
    }

    /// What ssh printed before it ended.
    pub async fn stderr(self) -> String {
        let said = tokio::time::timeout(STDERR_WAIT, self.stderr).await;
        said.ok().and_then(Result::ok).unwrap_or_default()
    }
}

async fn read_to_end(
    output: &mut Lines<ChildStdout>,
    end: &str,
    script: &Script,
    listener: &mut (dyn FnMut(&str, &str) + Send),
) -> Option<Output> {
    let mut tail = Tail::default();
    loop {
        let line = output.next().await.ok()??;
        if let Some(code) = line.strip_prefix(end) {
            let stdout = tail.into_text().trim_end_matches('\n').to_owned();
            return Some(Output { code: code.parse().ok(), stdout, stderr: String::new() });
        }
        let line = script.redactor.redact(&line);
        if let Some((key, value)) = told(&line) {
            listener(key, value);
        }
        tail.push(line);
    }
}

fn closed() -> io::Error {
    io::Error::other("the connection was closed")
}

/// With a pipe of the usual size, most of a transfer's time goes to switching between its ends.
fn widen(_pipe: &impl AsFd) {
    #[cfg(target_os = "linux")]
    let _ = nix::fcntl::fcntl(_pipe, nix::fcntl::FcntlArg::F_SETPIPE_SZ(CHUNK as i32));
}
