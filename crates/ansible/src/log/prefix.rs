//! What `log_path`, CI systems and wrappers such as Terraform put before each line.

use super::pattern;

/// Takes off a clock, and gives the process ID that `log_path` writes after it.
pub fn without_stamp(line: &str) -> (&str, Option<&str>) {
    if !line.starts_with(|c: char| c.is_ascii_digit() || c == '[') {
        return (line, None);
    }
    let clock = pattern!(
        r"(?-u)^\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?(?: \d\d[OE][ +]| |$)"
    );
    let rest = clock.find(line).map_or(line, |clock| &line[clock.end()..]);
    let logged = rest.strip_prefix("p=").and_then(|fields| {
        let (fields, message) = fields.split_once('|')?;
        Some((message.strip_prefix(' ').unwrap_or(message), fields.split(' ').next()))
    });
    logged.unwrap_or((rest, None))
}

/// Any other prefix, learnt from what stands before a run's first banner.
#[derive(Default)]
pub struct Prefix(String);

impl Prefix {
    pub fn before_banner(line: &str) -> Option<Self> {
        const LONGEST: usize = 300;
        let banner = pattern!(r"(?:(?:PLAY|TASK) \[.*\]|PLAY RECAP|PLAYBOOK: .*) \*{3,}\s*$");
        let prefix = &line[..banner.find(line)?.start()];
        let stands_apart = prefix.is_empty() || prefix.ends_with([' ', '\t', '|', ':', ']', '>']);
        (stands_apart && prefix.len() <= LONGEST).then(|| Self(prefix.to_owned()))
    }

    /// Numbers in a prefix may change from line to line. A line without the prefix stays whole.
    pub fn strip<'a>(&self, line: &'a str) -> &'a str {
        let is_digit = |c: char| c.is_ascii_digit();
        let (mut shape, mut rest) = (self.0.as_str(), line);
        while let Some(next) = shape.chars().next() {
            if is_digit(next) && rest.starts_with(is_digit) {
                shape = shape.trim_start_matches(is_digit);
                rest = rest.trim_start_matches(is_digit);
            } else if let Some(after) = rest.strip_prefix(next) {
                shape = &shape[next.len_utf8()..];
                rest = after;
            } else {
                return if rest.is_empty() { rest } else { line };
            }
        }
        rest
    }
}
