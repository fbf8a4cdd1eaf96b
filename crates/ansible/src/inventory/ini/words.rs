//! A host line's words, as Python's `shlex.split(line, comments=True)` finds them.

use crate::inventory::error::Fault;

pub struct Word {
    pub text: String,
    /// Where it ends in the line.
    pub end: usize,
}

pub fn split(line: &str) -> Result<Vec<Word>, Fault> {
    const UNCLOSED: (&str, &str) = ("a quotation is never closed", "add the closing quote");
    const CONTINUED: (&str, &str) = ("the line ends in a backslash", "put the host on one line");
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let mut chars = line.char_indices();
    loop {
        let (at, c) = chars.next().unwrap_or((line.len(), '#'));
        let mut next = |(cause, remedy): (&str, &'static str)| {
            chars.next().map(|(_, c)| c).ok_or_else(|| Fault::new(cause, remedy))
        };
        if matches!(c, ' ' | '\t' | '#') {
            words.extend(word.take().map(|text| Word { text, end: at }));
            if c == '#' {
                return Ok(words);
            }
            continue;
        }
        let word = word.get_or_insert_with(|| String::with_capacity(32));
        match c {
            '\\' => word.push(next(CONTINUED)?),
            '\'' | '"' => loop {
                match next(UNCLOSED)? {
                    inner if inner == c => break,
                    '\\' if c == '"' => match next(UNCLOSED)? {
                        escaped @ ('"' | '\\') => word.push(escaped),
                        other => word.extend(['\\', other]),
                    },
                    inner => word.push(inner),
                }
            },
            _ => word.push(c),
        }
    }
}

/// The text as one word, or as the end of one.
pub fn quote(text: &str) -> String {
    if !text.contains(|c: char| c.is_whitespace() || "#'\"\\".contains(c)) {
        text.into()
    } else if !text.contains('\'') {
        format!("'{text}'")
    } else {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    }
}
