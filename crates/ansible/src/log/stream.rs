//! Splitting a saved log into lines.

use std::io::{self, ErrorKind, Read};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::reader::LONGEST_LINE;
use super::{Diagnosis, Reader};

/// Reads a whole log, in UTF-8 or the encoding that its byte order mark names.
pub fn diagnose(log: impl Read) -> io::Result<Diagnosis> {
    let mut log =
        DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(log);
    let mut reader = Reader::default();
    let mut buffer = vec![0; 64 * 1024];
    let mut line = Vec::new();
    let mut after_return = false;
    loop {
        let mut rest = match log.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => &buffer[..length],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        while let Some(end) = memchr::memchr2(b'\n', b'\r', rest) {
            extend(&mut line, &rest[..end]);
            if !(after_return && line.is_empty()) {
                read_line(&line, &mut reader);
            }
            after_return = rest[end] == b'\r';
            line.clear();
            rest = &rest[end + 1..];
        }
        extend(&mut line, rest);
    }
    read_line(&line, &mut reader);
    Ok(reader.finish())
}

fn extend(line: &mut Vec<u8>, mut more: &[u8]) {
    // A log that is truncated while it is written, as by logrotate, goes on after a run of zeros.
    while let (true, [0, rest @ ..]) = (line.is_empty(), more) {
        more = rest;
    }
    line.extend_from_slice(&more[..more.len().min(LONGEST_LINE - line.len())]);
}

/// The line is valid UTF-8, unless [`LONGEST_LINE`] has cut its last character in two.
fn read_line(line: &[u8], reader: &mut Reader) {
    match str::from_utf8(line) {
        Ok(line) => reader.line(line),
        Err(cut) => read_line(&line[..cut.valid_up_to()], reader),
    }
}
