//! Ansible's INI dialect.

mod edit;
pub mod python;
mod words;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

pub use self::edit::Edit;
use super::error::{Fault, quoted};
use super::graph::{Graph, Listed};
use super::text::Text;
use super::value::{Block, Setting};
use crate::secrets::is_secret;

#[derive(Debug)]
pub struct Document {
    /// The first has no header: it holds the hosts above all headers.
    sections: Vec<Section>,
    pub warnings: Vec<Fault>,
}

#[derive(Debug)]
struct Section {
    group: String,
    kind: Kind,
    header: Option<Place>,
    entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Hosts,
    Children,
    Vars,
}

/// A line's text, without the blanks around it.
#[derive(Clone, Copy, Debug)]
struct Place {
    line: usize,
    start: usize,
    end: usize,
}

#[derive(Debug)]
struct Entry {
    place: Place,
    /// A host pattern, a child group or a variable.
    name: String,
    settings: Arc<[Setting]>,
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// As Python's `splitlines`.
fn lines(body: &str) -> impl Iterator<Item = Place> {
    let ends_line =
        |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    let (mut at, mut line, mut after_return) = (0, 0, false);
    body.split_inclusive(ends_line).map(move |whole| {
        line += usize::from(!(after_return && whole == "\n"));
        after_return = whole.ends_with('\r');
        let start = at + whole.len() - whole.trim_start_matches(is_blank).len();
        at += whole.len();
        Place { line, start, end: start + whole.trim_matches(is_blank).len() }
    })
}

fn is_comment_or_nothing(rest: &str) -> bool {
    rest.trim_start_matches(is_blank).chars().next().is_none_or(|c| c == '#')
}

fn ends_name(c: char) -> bool {
    c == ':' || c == ']' || is_blank(c)
}

fn header(line: &str) -> Result<Option<(&str, Kind)>, Fault> {
    let Some(inner) = line.strip_prefix('[') else { return Ok(None) };
    if let Some((title, _)) = inner.split_once(']').filter(|(_, rest)| is_comment_or_nothing(rest))
    {
        let (group, kind) = title.split_once(':').unwrap_or((title, "hosts"));
        let is_word = !kind.is_empty() && kind.chars().all(|c| c.is_alphanumeric() || c == '_');
        if is_word && !group.is_empty() && !group.contains(ends_name) {
            return match kind {
                "hosts" => Ok(Some((group, Kind::Hosts))),
                "children" => Ok(Some((group, Kind::Children))),
                "vars" => Ok(Some((group, Kind::Vars))),
                _ => {
                    let cause = format!("the section {} is of an unknown type", quoted(title));
                    Err(Fault::new(cause, "use :children, :vars or none"))
                }
            };
        }
    }
    if line.ends_with(']') {
        let remedy = "write [group], [group:children] or [group:vars], with no spaces";
        return Err(Fault::new(format!("{} is not a valid section", quoted(line)), remedy));
    }
    Ok(None)
}

fn setting(name: &str, value: &str, line: usize) -> Result<Setting, Fault> {
    let named =
        |fault: Fault| Fault { cause: format!("in {}: {}", quoted(name), fault.cause), ..fault };
    Ok(Setting { name: name.into(), value: python::typed(value).map_err(named)?, line })
}

fn host_line(text: &str, line: usize) -> Result<(String, Vec<Setting>), Fault> {
    let mut words = words::split(text)?.into_iter().map(|word| word.text);
    let pattern = words.next().unwrap_or_default();
    if pattern.trim().ends_with(':') || pattern.trim() == "---" {
        let remedy = "if this is YAML, end the file's name in .yml, in lower case";
        return Err(Fault::new(format!("{} is not a valid host name", quoted(&pattern)), remedy));
    }
    let mut settings = Vec::with_capacity(words.len());
    for word in words {
        let (name, value) =
            word.split_once('=').ok_or_else(|| not_an_assignment(&word, &settings))?;
        settings.push(setting(name, value, line)?);
    }
    Ok((pattern, settings))
}

fn not_an_assignment(word: &str, before: &[Setting]) -> Fault {
    let remedy = match word.starts_with(';') {
        true => "a comment after a host starts with #",
        false => "quote a value that has spaces",
    };
    // The stray word may be the second half of a password.
    let cause = match before.last().filter(|last| is_secret(&last.name)) {
        Some(last) => format!("expected key=value after {}", quoted(&last.name)),
        None => format!("expected key=value after the host, found {}", quoted(word)),
    };
    Fault::new(cause, remedy)
}

fn entry(kind: Kind, text: &str, line: usize) -> Result<(String, Vec<Setting>), Fault> {
    match kind {
        Kind::Hosts => host_line(text, line),
        Kind::Vars => {
            let (name, value) = text.split_once('=').ok_or_else(|| {
                let remedy = "put each variable on one line, with =";
                Fault::new("expected key=value in a :vars section", remedy)
            })?;
            let name = name.trim_matches(is_blank);
            Ok((name.into(), vec![setting(name, value.trim_matches(is_blank), line)?]))
        }
        Kind::Children => {
            let (name, rest) = text.split_at(text.find(ends_name).unwrap_or(text.len()));
            let name = match name.rsplit_once('#') {
                _ if is_comment_or_nothing(rest) => name,
                Some((name, _)) => name,
                None => "",
            };
            if name.is_empty() {
                let cause = "expected only a group's name in a :children section";
                return Err(Fault::new(cause, "hosts go in a section without :children"));
            }
            Ok((name.into(), Vec::new()))
        }
    }
}

/// Under `:vars`, only a literal can be followed by a comment.
fn has_swallowed_comment(line: &str, settings: &[Setting]) -> bool {
    let text = settings.first().and_then(|setting| setting.value.as_str());
    text.is_some_and(|text| line.ends_with(text) && text.contains(" #"))
}

impl Document {
    pub fn parse(text: &Text) -> Result<Self, Fault> {
        let new = |group: &str, kind, header| Section {
            group: group.into(),
            kind,
            header,
            entries: Vec::new(),
        };
        let (mut sections, mut open) = (Vec::new(), new("ungrouped", Kind::Hosts, None));
        let mut warnings = Vec::new();
        for place in lines(&text.body) {
            let line = text.legible(&text.body[place.start..place.end]);
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            let fault = |fault: Fault| fault.at(place.line);
            if let Some((group, kind)) = header(&line).map_err(fault)? {
                sections.push(std::mem::replace(&mut open, new(group, kind, Some(place))));
            } else {
                let (name, settings) = entry(open.kind, &line, place.line).map_err(fault)?;
                if open.kind == Kind::Vars && has_swallowed_comment(&line, &settings) {
                    let cause =
                        format!("the text from # on is part of the value of {}", quoted(&name));
                    warnings.push(fault(Fault::new(cause, "put a comment on its own line")));
                }
                open.entries.push(Entry { place, name, settings: settings.into() });
            }
        }
        sections.push(open);
        Ok(Self { sections, warnings })
    }

    pub fn apply(&self, file: &Arc<Path>, graph: &mut Graph) -> Result<(), Fault> {
        // Groups that are used before they are declared.
        let mut with_vars: HashMap<&str, usize> = HashMap::new();
        let mut as_child: HashMap<&str, Vec<(usize, usize)>> = HashMap::new();
        for section in &self.sections {
            let name = section.group.as_str();
            let line = section.header.map_or(0, |header| header.line);
            if section.kind == Kind::Vars && !graph.groups.contains_key(name) {
                with_vars.insert(name, line);
            }
            let group = graph.add_group(name);
            if section.kind != Kind::Vars {
                with_vars.remove(name);
                for (parent, line) in as_child.remove(name).unwrap_or_default() {
                    graph.add_child(parent, group, file, line);
                }
            }
            for Entry { place, name, settings } in &section.entries {
                let line = place.line;
                let block = Block { file: file.clone(), settings: settings.clone() };
                match (section.kind, graph.groups.get_index_of(name)) {
                    (Kind::Hosts, _) => graph.add_hosts(name, Listed { group, line, block })?,
                    (Kind::Vars, _) => graph.set_group_vars(group, block)?,
                    (Kind::Children, Some(child)) => graph.add_child(group, child, file, line),
                    (Kind::Children, None) => as_child.entry(name).or_default().push((group, line)),
                }
            }
        }
        let children =
            as_child.iter().map(|(name, uses)| (uses[0].1, name, "is listed as a child"));
        let owners = with_vars.iter().map(|(name, line)| (*line, name, "is given variables"));
        let Some((line, name, how)) = children.chain(owners).min() else { return Ok(()) };
        let cause = format!("the group {} {how} but is undefined", quoted(name));
        Err(Fault::new(cause, "declare it with a [section] of its own, or correct the name")
            .at(line))
    }
}
