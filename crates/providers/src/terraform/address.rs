//! Resource addresses, such as `module.pool.server.machine["web-01"]`.

use std::ops::Range;

/// One index in an address.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Key<'a> {
    /// Without brackets and quotes.
    pub text: &'a str,
    /// It comes from `for_each`, not from `count`.
    pub is_quoted: bool,
    /// With its brackets.
    pub span: Range<usize>,
}

pub(super) fn keys(address: &str) -> Vec<Key<'_>> {
    let mut keys = Vec::new();
    let (mut open, mut in_quotes, mut escaped) = (0, false, false);
    for (at, c) in address.char_indices() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_quotes = !in_quotes,
            '[' if !in_quotes => open = at,
            ']' if !in_quotes => {
                let inner = address.get(open + 1..at).unwrap_or_default();
                let quoted = inner.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
                let (text, is_quoted) = (quoted.unwrap_or(inner), quoted.is_some());
                keys.push(Key { text, is_quoted, span: open..at + 1 });
            }
            _ => {}
        }
    }
    keys
}

/// The `for_each` keys of the resource and of the modules that it is in.
pub(super) fn names(address: &str) -> impl Iterator<Item = &str> {
    keys(address).into_iter().filter(|key| key.is_quoted).map(|key| key.text)
}

pub(super) fn is_keyed(address: &str, name: &str) -> bool {
    names(address).any(|key| key == name)
}

/// The name of the resource's own block.
pub(super) fn label(address: &str) -> &str {
    let own_key = keys(address).pop().filter(|key| key.span.end == address.len());
    let block = own_key.map_or(address, |key| &address[..key.span.start]);
    block.rsplit('.').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_counts_only_whole() {
        assert!(is_keyed(r#"module.m["web-01"].disk.data[0]"#, "web-01"));
        for other in [r#"a.b["web-011"]"#, r#"a.b["x[\"web-01\"]"]"#, "a.web-01", "]é"] {
            assert!(!is_keyed(other, "web-01"), "{other}");
        }
        assert!(!is_keyed("a.b[7]", "7"));
    }
}
