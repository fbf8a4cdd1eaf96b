//! A file's text, and changes to it that leave every other byte alone.

use std::borrow::Cow;
use std::ops::Range;

use super::error::Fault;

/// On a section or key that an edit had to create, so that a later process knows to take it away
/// with its last entry.
pub const ADDED: &str = "# added by poolkeeper";

const BOM: &[u8] = b"\xEF\xBB\xBF";
/// A byte that is not UTF-8 is held as a private character from here on.
const STRAY_BYTES: u32 = 0x10_FF00;

#[derive(Clone, Debug, Default)]
pub struct Text {
    pub has_bom: bool,
    has_stray_bytes: bool,
    pub body: String,
}

/// Replaces a range of the text.
#[derive(Debug)]
pub struct Splice(pub Range<usize>, pub String);

impl Splice {
    pub fn insert(at: usize, text: impl Into<String>) -> Self {
        Self(at..at, text.into())
    }

    pub fn delete(range: Range<usize>) -> Self {
        Self(range, String::new())
    }
}

fn stray_byte(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(STRAY_BYTES)?).ok()
}

pub fn starts_with_mark(bytes: &[u8]) -> bool {
    bytes.starts_with(BOM) || is_utf16(bytes)
}

fn is_utf16(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\xFF\xFE") || bytes.starts_with(b"\xFE\xFF")
}

impl Text {
    pub fn decode(mut bytes: Vec<u8>) -> Result<Self, Fault> {
        let refuse = |cause, line| Err(Fault::new(cause, "save it as UTF-8").at(line));
        if is_utf16(&bytes) {
            return refuse("it is UTF-16, which Ansible cannot read", 1);
        }
        if let Some(at) = memchr::memchr(0, &bytes) {
            let line = 1 + memchr::memchr_iter(b'\n', &bytes[..at]).count();
            return refuse("it has a NUL byte, so it is not text", line);
        }
        let has_bom = bytes.starts_with(BOM);
        if has_bom {
            bytes.drain(..BOM.len());
        }
        let bytes = match String::from_utf8(bytes) {
            Ok(body) => return Ok(Self { has_bom, has_stray_bytes: false, body }),
            Err(error) => error.into_bytes(),
        };
        let mut body = String::new();
        for chunk in bytes.utf8_chunks() {
            if chunk.valid().chars().any(|c| stray_byte(c).is_some()) {
                return refuse("it is not UTF-8", 1);
            }
            body.push_str(chunk.valid());
            let held = |byte: &u8| char::from_u32(STRAY_BYTES + u32::from(*byte));
            body.extend(chunk.invalid().iter().filter_map(held));
        }
        Ok(Self { has_bom, has_stray_bytes: true, body })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = if self.has_bom { BOM.to_vec() } else { Vec::new() };
        if !self.has_stray_bytes {
            bytes.extend(self.body.as_bytes());
            return bytes;
        }
        for c in self.body.chars() {
            match stray_byte(c) {
                Some(byte) => bytes.push(byte),
                None => bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        bytes
    }

    pub fn line_of_stray_byte(&self) -> Option<usize> {
        let mut lines = self.has_stray_bytes.then(|| self.body.lines())?;
        Some(1 + lines.position(|line| line.chars().any(|c| stray_byte(c).is_some()))?)
    }

    /// A part of the text as Ansible lists it, with `?` for each byte that is not UTF-8.
    pub fn legible<'a>(&self, part: &'a str) -> Cow<'a, str> {
        match self.has_stray_bytes {
            true => part.replace(|c| stray_byte(c).is_some(), "?").into(),
            false => part.into(),
        }
    }

    /// Deletions may overlap.
    pub fn spliced(&self, mut splices: Vec<Splice>) -> Self {
        splices.sort_by_key(|splice| splice.0.start);
        let (mut body, mut done) = (String::with_capacity(self.body.len() + 256), 0);
        for Splice(range, new) in splices {
            body.push_str(&self.body[done..range.start.max(done)]);
            body.push_str(&new);
            done = done.max(range.end);
        }
        body.push_str(&self.body[done..]);
        Self { body, ..*self }
    }

    pub fn line_start(&self, at: usize) -> usize {
        self.body[..at].rfind(['\n', '\r']).map_or(0, |found| found + 1)
    }

    /// Before the line's ending.
    pub fn line_end(&self, at: usize) -> usize {
        self.body[at..].find(['\n', '\r']).map_or(self.body.len(), |found| at + found)
    }

    pub fn next_line(&self, at: usize) -> usize {
        let end = self.line_end(at);
        match &self.body.as_bytes()[end..] {
            [] => end,
            [b'\r', b'\n', ..] => end + 2,
            _ => end + 1,
        }
    }

    /// The end of the line before the one that holds `at`.
    pub fn previous_end(&self, at: usize) -> Option<usize> {
        let start = self.line_start(at);
        start.checked_sub(if self.body[..start].ends_with("\r\n") { 2 } else { 1 })
    }

    pub fn line(&self, at: usize) -> &str {
        &self.body[self.line_start(at)..self.line_end(at)]
    }

    pub fn rest_of_line(&self, at: usize) -> &str {
        &self.body[at..self.line_end(at)]
    }

    pub fn indent(&self, at: usize) -> &str {
        let line = self.line(at);
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    pub fn starts_line(&self, at: usize) -> bool {
        self.line_start(at) + self.indent(at).len() == at
    }

    /// The ending of this line, or else of the one before.
    pub fn ending(&self, at: usize) -> &str {
        match (&self.body[self.line_end(at)..self.next_line(at)], self.previous_end(at)) {
            ("", Some(previous)) => &self.body[previous..self.line_start(at)],
            ("", None) => "\n",
            (ending, _) => ending,
        }
    }

    /// Adds lines below the one that holds `at`. A missing final newline stays missing.
    pub fn lines_after(&self, at: usize, lines: &[String]) -> Splice {
        let ending = self.ending(at);
        Splice::insert(self.line_end(at), format!("{ending}{}", lines.join(ending)))
    }

    pub fn lines_before(&self, at: usize, lines: &[String]) -> Splice {
        let ending = self.ending(at);
        Splice::insert(self.line_start(at), lines.join(ending) + ending)
    }

    pub fn lines_at_end(&self, lines: &[String]) -> Splice {
        let end = self.body.len();
        match self.line(end) {
            "" => self.lines_before(end, lines),
            _ => self.lines_after(end, lines),
        }
    }

    /// Removes the lines that hold these offsets, which are in order. This exactly undoes
    /// `lines_after`, `lines_before` and `lines_at_end`.
    pub fn without_lines(&self, offsets: impl IntoIterator<Item = usize>) -> Vec<Splice> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for at in offsets {
            let (start, next) = (self.line_start(at), self.next_line(at));
            match runs.last_mut() {
                Some(run) if run.end >= start => run.end = next,
                _ => runs.push(start..next),
            }
        }
        if let Some(run) = runs.last_mut().filter(|run| !self.line(run.end).is_empty())
            && run.end == self.body.len()
        {
            run.start = self.previous_end(run.start).unwrap_or(0);
        }
        runs.into_iter().map(Splice::delete).collect()
    }

    /// The start of each line that the range touches.
    pub fn line_starts(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let next = move |at: &usize| Some(self.next_line(*at)).filter(|next| *next < range.end);
        std::iter::successors(Some(self.line_start(range.start)), next)
    }
}
