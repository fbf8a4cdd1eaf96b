//! What our YAML 1.2 parser accepts and Ansible's libyaml does not.
//!
//! Reading such a file would hide that Ansible sees no hosts in it.

use std::ops::Range;

use crate::inventory::error::Fault;
use crate::inventory::text::Text;

fn fault(text: &Text, at: usize, cause: &str, remedy: &'static str) -> Fault {
    let line = 1 + text.body[..at].matches('\n').count();
    Fault::new(format!("invalid YAML: {cause}"), remedy).at(line)
}

pub fn check_characters(text: &Text) -> Result<(), Fault> {
    let is_refused = |c: char| c.is_control() && !matches!(c, '\t' | '\n' | '\r' | '\u{85}');
    match text.body.find(is_refused) {
        Some(at) => Err(fault(text, at, "the line has a control character", "remove it")),
        None => Ok(()),
    }
}

/// Between two tokens of block style, even an empty line or a comment may not start with a tab.
/// The exception is a tab after spaces, right below a value to which it may belong.
pub fn check_gap(text: &Text, gap: Range<usize>) -> Result<(), Fault> {
    let Some(between) = text.body.get(gap.clone()) else { return Ok(()) };
    let (mut start, mut is_below_value) = (gap.start, true);
    for line in between.split_inclusive('\n') {
        let is_tabbed = start > gap.start && line.trim_start_matches(' ').starts_with('\t');
        if is_tabbed && !(is_below_value && line.starts_with(' ')) {
            let remedy = "indent with spaces, not tabs";
            return Err(fault(text, start, "the line starts with a tab", remedy));
        }
        is_below_value &= line.trim().is_empty();
        start += line.len();
    }
    Ok(())
}

/// After a key with no quotes in flow style.
pub fn check_colon(text: &Text, key_end: usize) -> Result<(), Fault> {
    match text.body.as_bytes()[key_end..] {
        [b':', b',' | b'[' | b']' | b'{' | b'}', ..] => {
            Err(fault(text, key_end, "a colon inside braces has no space after it", "add one"))
        }
        _ => Ok(()),
    }
}
