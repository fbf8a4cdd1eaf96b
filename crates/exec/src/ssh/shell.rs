//! A shell at the far end of one `ssh` process, which runs script after script from its input.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::task::JoinHandle;

use crate::output::{Lines, Tail, told};
use crate::process::collect;
use crate::{Child, Output, ProcessError, Program, Redactor, Script};

/// How long ssh has to say why it ended.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub(super) struct Shell {
    _ssh: Child,
    input: ChildStdin,
    output: Lines<ChildStdout>,
    complaints: JoinHandle<String>,
    /// Starts the line that ends a script. It is random so that no output is mistaken for it.
    end: String,
}

impl Shell {
    pub async fn start(ssh: Program) -> Result<Self, ProcessError> {
        let (_ssh, input, output, errors) = ssh.spawn().await?;
        let complaints =
            tokio::spawn(async { collect(errors, &Redactor::default()).await.unwrap_or_default() });
        let end = format!("end-{:016x} ", RandomState::new().hash_one(()));
        Ok(Self { _ssh, input, output: Lines::new(output), complaints, end })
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
        let mut tail = Tail::default();
        loop {
            let line = self.output.next().await.ok()??;
            if let Some(code) = line.strip_prefix(&self.end) {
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

    /// What ssh printed before it ended.
    pub async fn complaints(self) -> String {
        let said = tokio::time::timeout(LAST_WORDS, self.complaints).await;
        said.ok().and_then(Result::ok).unwrap_or_default()
    }
}
