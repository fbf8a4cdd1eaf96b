//! Text files as editors and shells save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const LARGEST: u64 = 16 << 20;

/// The file's text, with plain line endings. An error says why not, without the file's name.
pub fn read_text(path: &Path) -> Result<String, String> {
    read_text_from(File::open(path).map_err(|error| format!("{error}; check the path"))?)
}

/// Takes UTF-8, and the UTF-16 that PowerShell writes.
pub fn read_text_from(source: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = source.take(LARGEST + 1).read_to_end(&mut bytes);
    if read.map_err(|error| format!("{error}; check the path"))? as u64 > LARGEST {
        return Err(format!("it is larger than {} MiB; is it the right file?", LARGEST >> 20));
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units)
            .map_err(|_| "it is not valid UTF-16; save it as UTF-8".to_owned())
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            format!(
                "line {} is not UTF-8; save the file as UTF-8",
                valid.split(|b| *b == b'\n').count()
            )
        })?,
    };
    // Files that were joined with `cat` have a byte order mark each.
    Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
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
            plain.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for bytes in ways {
            assert_eq!(read_text_from(&bytes[..]).unwrap(), plain);
        }
    }

    #[test]
    fn another_encoding_and_an_endless_file_are_refused() {
        assert!(read_text_from(&b"a\n\xe9"[..]).unwrap_err().contains("line 2 is not UTF-8"));
        assert!(read_text_from(std::io::repeat(b'a')).unwrap_err().contains("larger than 16 MiB"));
    }
}
