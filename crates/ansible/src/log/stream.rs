//! Lines from a stream of bytes in any of the encodings that logs are saved in.

use std::io::{self, Cursor, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::reader::LONGEST_LINE;
use super::{Diagnosis, Reader};

/// Reads a whole log, in UTF-8 or UTF-16.
pub fn diagnose(log: impl Read) -> io::Result<Diagnosis> {
    let mut log = decoded(log)?;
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
                hand_over(&line, &mut reader);
            }
            after_return = rest[end] == b'\r';
            line.clear();
            rest = &rest[end + 1..];
        }
        extend(&mut line, rest);
    }
    hand_over(&line, &mut reader);
    Ok(reader.finish())
}

/// The decoder knows UTF-16 only by its byte order mark. Without one, it shows as ASCII with a zero
/// beside each letter; a few zeros say nothing, because a UTF-8 log may start with some.
fn decoded(mut log: impl Read) -> io::Result<impl Read> {
    let mut start = Vec::new();
    log.by_ref().take(512).read_to_end(&mut start)?;
    let is_mostly_ascii = |unit: fn([u8; 2]) -> u16| {
        let (pairs, _) = start.as_chunks();
        pairs.iter().filter(|pair| (1..128).contains(&unit(**pair))).count() > pairs.len() / 2
    };
    let missing_mark: &[u8] = match start[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => &[],
        _ if is_mostly_ascii(u16::from_le_bytes) => &[0xff, 0xfe],
        _ if is_mostly_ascii(u16::from_be_bytes) => &[0xfe, 0xff],
        _ => &[],
    };
    let marked = missing_mark.chain(Cursor::new(start)).chain(log);
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(marked))
}

fn extend(line: &mut Vec<u8>, mut more: &[u8]) {
    // A log that is truncated while it is written, as by logrotate, goes on after a run of zeros.
    while let (true, [0, rest @ ..]) = (line.is_empty(), more) {
        more = rest;
    }
    line.extend_from_slice(&more[..more.len().min(LONGEST_LINE - line.len())]);
}

fn hand_over(line: &[u8], reader: &mut Reader) {
    // The strict check is several times faster than the lossy one.
    match str::from_utf8(line) {
        Ok(line) => reader.line(line),
        Err(_) => reader.line(&String::from_utf8_lossy(line)),
    }
}
