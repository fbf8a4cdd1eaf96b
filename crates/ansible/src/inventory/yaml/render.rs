//! New YAML, in the manner of the text around it.

use itertools::Itertools;
use serde_json::Value;

use crate::inventory::text::ADDED;
use crate::inventory::value::{double_quoted, needs_escape, wrapped};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Quote {
    #[default]
    None,
    Single,
    Double,
}

#[derive(Clone, Copy, Debug)]
pub struct Style<'a> {
    pub is_json: bool,
    /// Spaces for each level.
    pub step: usize,
    /// For the outermost key only.
    pub key_quote: Quote,
    pub value_quote: Quote,
    /// How a host with no variables is written: nothing, `{}`, `null` or `~`.
    pub empty: &'a str,
    pub maps_on_one_line: bool,
}

/// A value at the end of a chain of keys, none of which exists yet.
#[derive(Clone, Copy)]
pub struct New<'a> {
    pub keys: &'a [&'a str],
    /// `None` for a host or group with nothing in it.
    pub value: Option<&'a Value>,
}

impl Quote {
    pub fn of(written: &str) -> Self {
        match written.chars().next() {
            Some('\'') => Self::Single,
            Some('"') => Self::Double,
            _ => Self::None,
        }
    }
}

impl Style<'_> {
    pub fn text(&self, text: &str, quote: Quote, in_flow: bool) -> String {
        let is_safe =
            |c: char| c.is_alphanumeric() || "_-./@+=".contains(c) || c == ':' && !in_flow;
        let can_be_plain = text.starts_with(|c: char| c.is_alphanumeric() || "_/".contains(c))
            && text.chars().all(|c| is_safe(c) || "[] ".contains(c) && !in_flow)
            && !text.ends_with([':', ' '])
            && !text.contains(": ")
            && super::is_plain_text(text);
        match quote {
            _ if self.is_json => double_quoted(text),
            Quote::None if can_be_plain => text.into(),
            Quote::Single if !text.contains(needs_escape) => {
                format!("'{}'", text.replace('\'', "''"))
            }
            _ => double_quoted(text),
        }
    }

    /// On one line.
    pub fn inline(&self, value: &Value, in_flow: bool) -> String {
        if let Some((tag, text)) = wrapped(value).filter(|_| !self.is_json) {
            return format!("{tag} {}", double_quoted(text));
        }
        match value {
            Value::String(text) => self.text(text, self.value_quote, in_flow),
            Value::Array(items) => {
                format!("[{}]", items.iter().map(|item| self.inline(item, true)).join(", "))
            }
            Value::Object(map) => {
                let pair = |(key, value): (&String, _)| {
                    format!("{}: {}", self.text(key, Quote::None, true), self.inline(value, true))
                };
                format!("{{{}}}", map.iter().map(pair).join(", "))
            }
            // YAML 1.1 takes `1e21` for text.
            other => match other.to_string().split_once('e').filter(|_| other.is_f64()) {
                Some((size, power)) => {
                    let point = if size.contains('.') { "" } else { ".0" };
                    let sign = if power.starts_with(['+', '-']) { "" } else { "+" };
                    format!("{size}{point}e{sign}{power}")
                }
                None => other.to_string(),
            },
        }
    }

    fn inner(&self) -> Self {
        Self { key_quote: Quote::None, ..*self }
    }

    fn below(&self, head: String, lines: Vec<String>) -> Vec<String> {
        let indented = lines.into_iter().map(|line| " ".repeat(self.step) + &line);
        std::iter::once(head).chain(indented).collect()
    }

    /// The lines of one entry of a block map.
    pub fn entry(&self, key: &str, value: &Value) -> Vec<String> {
        let (head, inner) = (self.text(key, self.key_quote, false) + ":", self.inner());
        let lines: Vec<String> = match value {
            Value::Object(map) if wrapped(value).is_none() && !self.maps_on_one_line => {
                map.iter().flat_map(|(key, value)| inner.entry(key, value)).collect()
            }
            Value::Array(items) => items.iter().map(|item| self.item(item)).collect(),
            _ => Vec::new(),
        };
        match lines.is_empty() {
            true => vec![format!("{head} {}", self.inline(value, false))],
            false => self.below(head, lines),
        }
    }

    pub fn item(&self, value: &Value) -> String {
        format!("- {}", self.inline(value, false))
    }

    /// Keys on the way to the value are marked. A group's mark covers its `hosts` and `children`.
    pub fn block(&self, new: New, is_below_mark: bool) -> Vec<String> {
        let head = |key| self.text(key, self.key_quote, false) + ":";
        match (new.keys, new.value) {
            ([], _) => Vec::new(),
            ([key], Some(value)) => self.entry(key, value),
            ([key], None) => vec![format!("{} {}", head(key), self.empty).trim_end().into()],
            ([key, keys @ ..], value) => {
                let is_covered = is_below_mark && matches!(*key, "hosts" | "children");
                let head = if is_covered { head(key) } else { format!("{}  {ADDED}", head(key)) };
                self.below(head, self.inner().block(New { keys, value }, !is_covered))
            }
        }
    }

    /// Braces have no room for a comment, so a new map is marked by a space before its `}` alone.
    pub fn flow(&self, new: New) -> String {
        let Some((key, keys)) = new.keys.split_first() else {
            let empty = if self.empty.is_empty() { "null" } else { self.empty };
            return new.value.map_or_else(|| empty.into(), |value| self.inline(value, true));
        };
        let (key, inner) =
            (self.text(key, self.key_quote, true), self.inner().flow(New { keys, ..new }));
        if keys.is_empty() { format!("{key}: {inner}") } else { format!("{key}: {{{inner} }}") }
    }
}
