//! The words of a failed task, from its result as JSON, as YAML or in the `debug` callback's form.

use itertools::Itertools;
use serde_json::Value;

use super::{pattern, text};

/// The fields that explain a failure, most telling first.
const REASON_FIELDS: [&str; 8] =
    ["msg", "reason", "failures", "stderr", "module_stderr", "stdout", "module_stdout", "censored"];
/// What modules say when the reason is in another field.
const PLACEHOLDERS: [&str; 6] = [
    "non-zero return code",
    "The command exited with a non-zero return code.",
    "MODULE FAILURE",
    "See stdout/stderr for the exact error",
    "All items completed",
    "One or more items failed",
];
const HIDDEN: &str = "no_log hides the reason";

pub struct Digest {
    /// Everything that the task said, to look for a cause in.
    pub said: String,
    /// How much of that is the message proper, before the standard output.
    message_length: usize,
    pub unreachable: bool,
    /// `no_log` has hidden the reason.
    pub is_censored: bool,
}

impl Digest {
    /// `result` is all that follows the host's name, up to the next line that Ansible printed.
    pub fn of(result: &str) -> Self {
        // A loop item's label comes first, and may hold an arrow of its own.
        let arrow = pattern!(r#"(?m)=> ?(?:\{"|\{?\s*$|changed=)"#).find(result);
        let result = arrow.map_or(result, |arrow| &result[arrow.start() + "=>".len()..]);
        let field = fields(result.trim_start_matches(' '));
        let (mut said, mut message_length, mut is_censored) = (String::new(), 0, false);
        for name in REASON_FIELDS {
            let Some(value) = field(name) else { continue };
            is_censored |= name == "censored" && said.is_empty();
            let value =
                if name == "censored" { HIDDEN.into() } else { text::without_colour(&value) };
            let is_message = message_length == 0 || !name.ends_with("stdout");
            let lines = value.lines().map(str::trim);
            for line in lines.filter(|line| !line.is_empty() && !PLACEHOLDERS.contains(line)) {
                said.extend([line, "\n"]);
            }
            if is_message {
                message_length = said.len();
            }
        }
        if let (0, Some(status)) = (message_length, field("rc")) {
            said = format!("exit status {status}, and no output");
            message_length = said.len();
        }
        let unreachable = field("unreachable").is_some_and(|value| value == "true");
        Self { said, message_length, unreachable, is_censored }
    }

    /// At most about `most` bytes. Programs print their reason last, so lines are cut from the
    /// middle.
    pub fn message(&self, most: usize) -> String {
        const MOST_LINES: usize = 6;
        let message = text::redacted(&self.said[..self.message_length]);
        let mut lines: Vec<&str> = message.lines().dedup().collect();
        if lines.len() > MOST_LINES {
            lines.splice(1..lines.len() - (MOST_LINES - 2), ["…"]);
        }
        let share = most / lines.len().max(1);
        let unused: usize = lines.iter().map(|line| share.saturating_sub(line.len())).sum();
        let long = lines.iter().filter(|line| line.len() > share).count().max(1);
        lines.iter().map(|line| text::sanitized(line, share + unused / long)).join("\n")
    }
}

fn fields(result: &str) -> impl Fn(&str) -> Option<String> {
    let mut values = serde_json::Deserializer::from_str(result).into_iter::<Value>();
    let json = result.starts_with('{').then(|| values.next()?.ok()).flatten();
    let after = &result[values.byte_offset()..];
    move |name| match &json {
        Some(json) => json.get(name).map(plain).or_else(|| section(after, name)),
        None if result.starts_with('{') => of_broken_json(result, name),
        None => of_yaml(result, name),
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).join("\n"),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// The `debug` callback prints `MSG:` and the like after the JSON.
fn section(after: &str, name: &str) -> Option<String> {
    let (_, rest) = after.split_once("\n\n")?;
    let (_, rest) = rest.split_once(&format!("{}:\n", name.to_uppercase()))?;
    let end = pattern!(r"\n\n[A-Z_]+:\n").find(rest).map_or(rest.len(), |next| next.start());
    Some(rest[..end].to_owned())
}

/// For a result that was cut off, by a kill or for its length.
fn of_broken_json(result: &str, name: &str) -> Option<String> {
    let (_, rest) = result.split_once(&format!("\"{name}\":"))?;
    let value = pattern!(r#"^"(?:[^"\\\n]|\\.)*|^[a-z0-9-]+"#).find(rest.trim_start())?.as_str();
    Some(value.strip_prefix('"').map_or_else(|| value.to_owned(), unescaped))
}

fn unescaped(text: &str) -> String {
    serde_json::from_str(&format!("\"{text}\""))
        .unwrap_or_else(|_| text.replace("\\n", "\n").replace("\\\"", "\"").replace("\\ ", " "))
}

/// A key of the outermost map. No YAML parser would take a result that is cut off.
fn of_yaml(result: &str, name: &str) -> Option<String> {
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let lines = result.lines().skip(1).filter(|line| !line.trim().is_empty());
    let mut lines = lines.take_while(|line| indent(line) > 0).peekable();
    let base = indent(lines.peek()?);
    let first = lines.find_map(|line| {
        let value = line.trim_start().strip_prefix(name)?.strip_prefix(':')?;
        (indent(line) == base).then(|| value.trim())
    })?;
    let more = lines.take_while(|line| indent(line) > base || line.trim_start().starts_with("- "));
    let mut more = more.map(str::trim);
    if first.is_empty() || first.starts_with(['|', '>']) {
        return Some(more.join("\n"));
    }
    let folded = std::iter::once(first).chain(more).join(" ");
    let within = |quote| folded.strip_prefix(quote)?.strip_suffix(quote);
    Some(match (within('\''), within('"')) {
        (Some(text), _) => text.replace("''", "'"),
        (_, Some(text)) => unescaped(&text.replace("\\ \\ ", " ")),
        _ => folded,
    })
}
