//! Text files as editors and shells save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const LARGEST: u64 = 16 << 20;

/// Why a file cannot be read as text. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("{0}; check the path")]
    Unreadable(#[from] io::Error),
    #[error("it is larger than {} MiB; is it the right file?", LARGEST >> 20)]
    TooLarge,
    #[error("line {line} is not {encoding} text; save the file as UTF-8")]
    NotText { line: usize, encoding: &'static str },
}

/// The file's text, with Unix line endings.
pub fn read_text(path: &Path) -> Result<String, TextError> {
    read_text_from(File::open(path)?)
}

/// Reads UTF-8, or the encoding that a byte order mark names.
pub fn read_text_from(source: impl Read) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    if source.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(TextError::TooLarge);
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // Files that were joined with `cat` have a byte order mark each.
    let text = text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n");
    let is_not_text = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    match text.lines().position(|line| line.contains(is_not_text)) {
        Some(index) => Err(TextError::NotText { line: index + 1, encoding: encoding.name() }),
        None => Ok(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let (plain, windows) = ("a: é\nb: 1\n", "\u{feff}a: é\r\nb: 1\r\n");
        let ways: [Vec<u8>; 4] = [
            windows.into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            plain.into(),
        ];
        for bytes in ways {
            assert_eq!(read_text_from(&bytes[..]).unwrap(), plain);
        }
    }

    #[test]
    fn another_encoding_and_an_endless_file_are_refused() {
        let refusal = |bytes: &[u8]| read_text_from(bytes).unwrap_err().to_string();
        assert_eq!(refusal(b"a\n\xe9"), "line 2 is not UTF-8 text; save the file as UTF-8");
        assert!(refusal(b"a\0:\0").starts_with("line 1 is not UTF-8"), "UTF-16 without its mark");
        assert!(refusal(b"\xff\xfea\0\n\0b").starts_with("line 2 is not UTF-16LE"));
        assert!(matches!(read_text_from(io::repeat(b'a')), Err(TextError::TooLarge)));
    }
}
