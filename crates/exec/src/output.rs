//! What a program printed, kept within bounds however much that was.

use std::collections::VecDeque;
use std::io;

use poolkeeper_model::Failure;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

const LONGEST_LINE: usize = 16 * 1024;
const MOST_KEPT: usize = 256 * 1024;

/// The result of a program or script. Its text is redacted, and only the end of it is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// `None` where a signal ended it.
    pub code: Option<i32>,
    /// For a script, both streams in the order written.
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Passes on a success. Of a failure, `explain` is given the last `lines` lines.
    pub fn or_fail(
        self,
        lines: usize,
        explain: impl FnOnce(String) -> Failure,
    ) -> Result<Self, Failure> {
        if self.succeeded() { Ok(self) } else { Err(explain(self.last_words(lines))) }
    }

    /// The values of the lines `::KEY VALUE`, which a script prints with `tell`.
    pub fn told<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> {
        self.stdout.lines().filter_map(told).filter(move |pair| pair.0 == key).map(|pair| pair.1)
    }

    /// The same values, each split at its first space. One that has no space is left out.
    pub fn told_pairs<'a>(&'a self, key: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.told(key).filter_map(|value| value.split_once(' '))
    }

    /// The last value told under this key.
    pub fn fact(&self, key: &str) -> Option<&str> {
        self.told(key).last()
    }

    /// The last few ordinary lines, which is where programs say what went wrong.
    pub fn last_words(&self, most: usize) -> String {
        let lines = self.stdout.lines().chain(self.stderr.lines()).map(str::trim);
        let lines: Vec<_> = lines.filter(|line| !line.is_empty() && told(line).is_none()).collect();
        lines[lines.len().saturating_sub(most)..].join("\n")
    }
}

pub(crate) fn told(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix("::")?.split_once(' ')
}

/// The last lines of a stream.
#[derive(Default)]
pub(crate) struct Tail {
    lines: VecDeque<String>,
    bytes: usize,
}

impl Tail {
    pub fn push(&mut self, line: String) {
        self.bytes += line.len() + 1;
        self.lines.push_back(line);
        while self.bytes > MOST_KEPT
            && let Some(dropped) = self.lines.pop_front()
        {
            self.bytes -= dropped.len() + 1;
        }
    }

    pub fn into_text(self) -> String {
        Vec::from(self.lines).join("\n")
    }
}

/// Reads lines of bounded length, free of control characters, which could drive a terminal.
pub(crate) struct Lines<R> {
    reader: BufReader<R>,
    /// Kept here so that `next` can be cancelled.
    line: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader: BufReader::new(reader), line: Vec::new() }
    }

    pub async fn next(&mut self) -> io::Result<Option<String>> {
        loop {
            let chunk = self.reader.fill_buf().await?;
            if chunk.is_empty() {
                return Ok((!self.line.is_empty()).then(|| self.take()));
            }
            let end = chunk.iter().position(|&byte| byte == b'\n');
            let length = end.unwrap_or(chunk.len());
            self.line.extend(&chunk[..length.min(LONGEST_LINE - self.line.len())]);
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(Some(self.take()));
            }
        }
    }

    /// For what follows the last line that was read.
    pub fn into_reader(self) -> BufReader<R> {
        self.reader
    }

    fn take(&mut self) -> String {
        let mut bytes = std::mem::take(&mut self.line);
        if bytes.len() == LONGEST_LINE {
            // The word that was cut could be part of a secret, which redaction would not know.
            bytes.truncate(bytes.iter().rposition(u8::is_ascii_whitespace).unwrap_or(0));
            bytes.extend(b" [cut]");
        }
        String::from_utf8_lossy(&bytes).replace(|c: char| c.is_control() && c != '\t', "")
    }
}
