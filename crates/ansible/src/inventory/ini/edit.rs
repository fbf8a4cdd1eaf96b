//! Changes to an INI inventory. Each returns the splices of one step, or none if it is done.

use serde_json::Value;

use super::{Document, Entry, Kind, Section, python, words};
use crate::inventory::text::{ADDED, Splice, Text};
use crate::inventory::value::needs_escape;
use crate::inventory::{Fit, Vars, Way, pattern};

pub struct Edit<'a> {
    pub text: &'a Text,
    pub document: &'a Document,
    pub way: Way,
}

/// The text that Ansible reads as this value: bare where that is safe.
fn written(value: &Value) -> String {
    let is_bare = |text: &&str| {
        text.trim() == *text
            && !text.contains(needs_escape)
            && python::typed(text).as_ref() == Ok(value)
    };
    value.as_str().filter(is_bare).map_or_else(|| python::literal(value), str::to_owned)
}

fn assignments(vars: &Vars) -> String {
    vars.iter().map(|(name, value)| format!(" {name}={}", words::quote(&written(value)))).collect()
}

impl Edit<'_> {
    fn sections<'a>(&'a self, group: &'a str) -> impl DoubleEndedIterator<Item = &'a Section> {
        self.document.sections.iter().filter(move |section| section.group == group)
    }

    fn entries(&self, kind: Kind) -> impl DoubleEndedIterator<Item = (&Section, &Entry)> {
        let sections = self.document.sections.iter().filter(move |section| section.kind == kind);
        sections.flat_map(|section| section.entries.iter().map(move |entry| (section, entry)))
    }

    pub fn fit(&self, group: &str) -> Fit {
        let fit = |section: &Section| match (section.kind, section.entries.is_empty()) {
            (Kind::Hosts, false) => Fit::HasHosts,
            (Kind::Hosts | Kind::Children, _) if section.header.is_some() => Fit::Declares,
            _ => Fit::Nothing,
        };
        self.sections(group).map(fit).max().unwrap_or(Fit::Nothing)
    }

    fn new_section(&self, lines: impl IntoIterator<Item = String>) -> Vec<Splice> {
        let gap = (!self.text.body.is_empty()).then(String::new);
        vec![self.text.lines_at_end(&gap.into_iter().chain(lines).collect::<Vec<_>>())]
    }

    fn append(&self, group: &str, kind: Kind, line: &str) -> Vec<Splice> {
        let text = self.text;
        let sections = || self.sections(group).filter(|section| section.kind == kind);
        if let Some(last) = sections().rev().find_map(|section| section.entries.last()) {
            let line = format!("{}{line}", text.indent(last.place.start));
            return vec![text.lines_after(last.place.end, &[line])];
        }
        let Some(header) = sections().find_map(|section| section.header) else {
            let suffix = if kind == Kind::Children { ":children" } else { "" };
            return self.new_section([format!("[{group}{suffix}]  {ADDED}"), line.into()]);
        };
        // Comments right below a header are its own, unless they lead straight to the next.
        let mut last = header.end;
        let below = |at: usize| text.rest_of_line(text.next_line(at)).trim();
        while below(last).starts_with(['#', ';']) {
            last = text.next_line(last);
        }
        let at = if below(last).is_empty() { last } else { header.end };
        vec![text.lines_after(at, &[format!("{}{line}", text.indent(header.start))])]
    }

    /// With `with_header`, the whole section goes, but for its comments.
    fn remove(&self, section: &Section, entries: &[&Entry], with_header: bool) -> Vec<Splice> {
        let text = self.text;
        let mut lines = Vec::new();
        if let Some(header) = section.header {
            let may_prune = self.way != Way::Unpruned && entries.len() == section.entries.len();
            if with_header || may_prune && text.line(header.start).contains(ADDED) {
                let gap = text.previous_end(header.start).filter(|at| text.line(*at).is_empty());
                lines.extend(gap.into_iter().chain([header.start]));
            }
        }
        lines.extend(entries.iter().map(|entry| entry.place.start));
        text.without_lines(lines)
    }

    pub fn add_host(&self, group: &str, host: &str, vars: &Vars) -> Vec<Splice> {
        self.append(group, Kind::Hosts, &(words::quote(host) + &assignments(vars)))
    }

    /// On the line of this number, if it is the host's alone.
    pub fn set_host_vars(&self, line: usize, host: &str, vars: &Vars) -> Option<Vec<Splice>> {
        let (_, entry) = self.entries(Kind::Hosts).find(|(_, entry)| entry.place.line == line)?;
        let words = words::split(&self.text.body[entry.place.start..entry.place.end]).ok()?;
        let end = entry.place.start + words.last()?.end;
        pattern::is_only(&entry.name, host).then(|| vec![Splice::insert(end, assignments(vars))])
    }

    pub fn remove_host(&self, host: &str, group: Option<&str>) -> Option<Vec<Splice>> {
        let (section, entry) = self.entries(Kind::Hosts).find(|(section, entry)| {
            group.is_none_or(|group| section.group == group) && pattern::covers(&entry.name, host)
        })?;
        let others = pattern::without(&entry.name, host);
        let Some((first, more)) = others.split_first() else {
            return Some(self.remove(section, &[entry], false));
        };
        let (text, start) = (self.text, entry.place.start);
        let line = &text.body[start..entry.place.end];
        let words = words::split(line).ok()?;
        let (name_end, vars_end) = (words.first()?.end, words.last()?.end);
        let copy = |other: &String| {
            format!("{}{}{}", text.indent(start), words::quote(other), &line[name_end..vars_end])
        };
        let mut splices = vec![Splice(start..start + name_end, words::quote(first))];
        if !more.is_empty() {
            splices.push(text.lines_after(start, &more.iter().map(copy).collect::<Vec<_>>()));
        }
        Some(splices)
    }

    pub fn declare(&self, group: &str) -> Vec<Splice> {
        match self.fit(group) {
            Fit::Nothing => self.new_section([format!("[{group}]")]),
            _ => Vec::new(),
        }
    }

    pub fn add_child(&self, parent: &str, child: &str) -> Vec<Splice> {
        self.append(parent, Kind::Children, child)
    }

    pub fn remove_group(&self, group: &str) -> Option<Vec<Splice>> {
        if let Some(section) = self.sections(group).rfind(|section| section.header.is_some()) {
            return Some(self.remove(section, &section.entries.iter().collect::<Vec<_>>(), true));
        }
        let (section, entry) =
            self.entries(Kind::Children).find(|(_, entry)| entry.name == group)?;
        Some(self.remove(section, &[entry], false))
    }

    /// Changes or removes a variable that the file has.
    pub fn set_var(&self, group: &str, name: &str, value: Option<&Value>) -> Option<Vec<Splice>> {
        let (section, entry) = self
            .entries(Kind::Vars)
            .rfind(|(section, entry)| section.group == group && entry.name == name)?;
        let Some(value) = value else { return Some(self.remove(section, &[entry], false)) };
        let old = &entry.settings.first().filter(|old| old.value != *value)?.value;
        let line = &self.text.body[entry.place.start..entry.place.end];
        let old_text = line.split_once('=')?.1.trim_start();
        // A comment can follow a literal only, so the new value must be one too.
        let is_old = |at: &usize| {
            old.as_str() != Some(old_text) && python::typed(&old_text[..*at]).as_ref() == Ok(old)
        };
        let comment = old_text.match_indices('#').map(|(at, _)| at).find(is_old);
        let start = entry.place.end - old_text.len();
        Some(vec![match comment {
            Some(at) => {
                Splice(start..start + old_text[..at].trim_end().len(), python::literal(value))
            }
            None => Splice(start..entry.place.end, written(value)),
        }])
    }
}
