//! Variables, and what the INI and YAML readers share about their values.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

pub const VAULT: &str = "__ansible_vault";
pub const UNSAFE: &str = "__ansible_unsafe";

/// One assignment in a file.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    pub value: Value,
    pub line: usize,
}

/// Assignments that were written together. The hosts of a range share them.
#[derive(Clone, Debug)]
pub struct Block {
    pub file: Arc<Path>,
    pub settings: Arc<[Setting]>,
}

/// Values by name, once later assignments have replaced earlier ones.
pub type Resolved<'a> = BTreeMap<&'a str, &'a Value>;

pub fn assignments<'a>(
    blocks: impl IntoIterator<Item = &'a Block>,
) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let settings = blocks.into_iter().flat_map(|block| block.settings.iter());
    settings.map(|setting| (setting.name.as_str(), &setting.value))
}

/// Beyond 64 bits it is the nearest float.
pub fn integer(digits: &str, radix: u32, is_negative: bool) -> Option<Value> {
    if digits.is_empty() {
        return None;
    }
    match (u64::from_str_radix(digits, radix), is_negative) {
        (Ok(size), false) => return Some(size.into()),
        (Ok(size), true) if size <= 1 << 63 => return Some((size as i64).wrapping_neg().into()),
        _ => {}
    }
    let append = |size: f64, c: char| Some(size * f64::from(radix) + f64::from(c.to_digit(radix)?));
    let size = digits.chars().try_fold(0.0, append)?;
    let size = if radix == 10 { digits.parse().ok()? } else { size };
    Some(float(if is_negative { -size } else { size }))
}

/// JSON has no infinity and no NaN, so those are the words that Python prints, as text.
pub fn float(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

pub fn key_text(key: &Value) -> String {
    key.as_str().map_or_else(|| key.to_string(), str::to_owned)
}

/// The tag and the text of a vault or unsafe value.
pub fn wrapped(value: &Value) -> Option<(&'static str, &str)> {
    let (key, text) = value.as_object().filter(|map| map.len() == 1)?.iter().next()?;
    let tag = [(VAULT, "!vault"), (UNSAFE, "!unsafe")].into_iter().find(|(name, _)| name == key)?.1;
    Some((tag, text.as_str()?))
}

/// Whether some reader would end a line at it, or refuse it.
pub fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// On one line, in the escapes that Python, YAML and JSON all read alike.
pub fn double_quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            _ if needs_escape(c) => _ = write!(quoted, "\\u{:04x}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
