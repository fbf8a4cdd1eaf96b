//! Putting one member into a YAML map or list, and taking one out, so that each undoes the other.
//!
//! `hosts:`, `hosts: {}`, `hosts: null` and no `hosts` at all mean the same, and would look the
//! same after a host was added. So an addition leaves a trace of what it replaced: a comment in
//! block style, and a number of spaces before the closing brace in flow style.

use itertools::Itertools;

use super::edit::Edit;
use super::render::{New, Quote, Style};
use super::tree::{Entry, Node, Shape};
use crate::inventory::Way;
use crate::inventory::text::{ADDED, Splice};

/// Goes in front of a value that had to give way to a block of entries.
const WAS: &str = "# poolkeeper: was ";
const EMPTY: [&str; 8] = ["{}", "{", "null", "Null", "NULL", "~", "\"\"", "''"];
/// What each number of spaces before a closing brace says was there before the map.
const NO_KEY: usize = 1;
const WAS_IN_FLOW: [(usize, &str); 3] = [(2, "null"), (3, "~"), (4, "")];
const BARE_KEY: usize = 5;
const FIRST_ENTRY: usize = 6;

/// An entry of a map or an item of a list.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub key: Option<&'a Node>,
    pub value: &'a Node,
}

impl<'a> Member<'a> {
    fn of(entry: &'a Entry) -> Self {
        Self { key: Some(&entry.key), value: &entry.value }
    }

    fn start(&self) -> usize {
        self.key.unwrap_or(self.value).start
    }
}

pub fn members(node: &Node) -> Vec<Member<'_>> {
    match &node.shape {
        Shape::Map(entries) => entries.iter().map(Member::of).collect(),
        Shape::List(items) => items.iter().map(|value| Member { key: None, value }).collect(),
        _ => Vec::new(),
    }
}

/// From the root down: each collection, and the index of the member that leads on.
type Trail<'a> = Vec<(&'a Node, usize)>;

impl<'a> Edit<'a> {
    pub(super) fn source(&self, node: &Node) -> &'a str {
        &self.text.body[node.start..node.end]
    }

    /// To the member of which the node is the key, or the item.
    fn trail_to(&self, target: &Node) -> Option<Trail<'a>> {
        let (mut node, mut trail) = (self.document.root.as_deref()?, Vec::new());
        loop {
            let members = members(node);
            let index = members.iter().rposition(|member| member.start() <= target.start)?;
            trail.push((node, index));
            let Member { key, value } = members[index];
            if std::ptr::eq(key.unwrap_or(value), target) {
                return Some(trail);
            }
            node = value;
        }
    }

    pub(super) fn is_in_flow(&self, key: &Node) -> bool {
        self.trail_to(key).is_some_and(|trail| trail.iter().any(|(node, _)| node.is_flow))
    }

    /// After the colon and its space, where the value is left out.
    fn end_of(&self, member: Member) -> usize {
        let end = member.value.end;
        let rest = self.text.rest_of_line(end);
        match rest.trim_start().strip_prefix(':').filter(|_| member.value.start == end) {
            Some(after) => end + rest.len() - after.strip_prefix(' ').unwrap_or(after).len(),
            None => end,
        }
    }

    fn step(&self) -> usize {
        let nested = |entry: &Entry| {
            let first = entry.value.written().first().filter(|_| !entry.value.is_flow)?;
            let indent = |entry: &Entry| self.text.indent(entry.key.start).len();
            indent(first).checked_sub(indent(entry))
        };
        let mut top = self.document.root.iter().flat_map(|root| root.written());
        top.find_map(nested).filter(|step| *step > 0).unwrap_or(2)
    }

    /// Like that of the neighbour, if there is one.
    pub(super) fn style(&self, neighbour: Option<Member>) -> Style<'a> {
        let quote = |node: &Node| Quote::of(self.source(node));
        let value = neighbour.map(|neighbour| neighbour.value);
        let inner = value.map_or(&[][..], Node::written);
        let texts = inner.iter().map(|entry| &*entry.value).chain(value);
        let mut quotes = texts.filter(|node| node.text().is_some()).map(quote);
        let empty = value.map(|value| self.source(value));
        Style {
            is_json: self.document.is_json,
            step: self.step(),
            key_quote: neighbour.and_then(|neighbour| neighbour.key).map(quote).unwrap_or_default(),
            value_quote: quotes.all_equal_value().unwrap_or_default(),
            empty: empty.filter(|text| ["{}", "null", "~"].contains(text)).unwrap_or_default(),
            maps_on_one_line: !inner.is_empty() && value.is_some_and(|value| value.is_flow),
        }
    }

    /// The last line of what ends at `end`, with the comments below that are further in.
    fn last_line(&self, end: usize, indent: usize) -> usize {
        let (text, mut last) = (self.text, end);
        loop {
            let next = text.next_line(last);
            let is_comment = next > last && text.rest_of_line(next).trim_start().starts_with('#');
            if !is_comment || text.indent(next).len() <= indent {
                return last;
            }
            last = next;
        }
    }

    /// Adds entries to the map under `holder`, or to the document's own.
    pub(super) fn put(&self, holder: Option<&Entry>, new: New) -> Option<Vec<Splice>> {
        let node = holder.map(|holder| &*holder.value).or(self.document.root.as_deref());
        let own = node.map_or(&[][..], Node::written).iter().rfind(|entry| !entry.is_merge());
        let style = self.style(own.map(Member::of));
        if let Some(map @ Node { shape: Shape::Map(entries), is_flow, .. }) = node {
            let is_opened_up = entries.is_empty()
                && self.source(map) == "{}"
                && holder.is_some_and(|holder| {
                    holder.key.line == map.line && !self.is_in_flow(&holder.key)
                });
            if !is_opened_up {
                let index = if self.way == Way::Prepend { 0 } else { entries.len() };
                return match is_flow {
                    true => self.insert_in_flow(map, index, style.flow(new)),
                    false => self.insert_in_block(map, index, &style.block(new, false)),
                };
            }
        }
        match holder {
            Some(holder) if self.is_in_flow(&holder.key) => {
                self.fill_in_flow(holder, style.flow(new))
            }
            Some(holder) => self.fill_in_block(holder, &style, style.block(new, false)),
            None => Some(vec![self.text.lines_at_end(&style.block(new, false))]),
        }
    }

    /// Where the value is empty, a single name or an alias.
    fn fill_in_block(
        &self,
        holder: &Entry,
        style: &Style,
        new: Vec<String>,
    ) -> Option<Vec<Splice>> {
        let (text, Entry { key, value }) = (self.text, holder);
        let (old, mut splices) = (self.source(value), Vec::new());
        if !old.is_empty() {
            (value.end <= text.line_end(key.end)).then_some(())?;
            splices.push(Splice::insert(value.start, WAS));
        }
        let kept = match value.shape {
            Shape::Alias(_) => Some(format!("<<: {old}")),
            _ => value.text().filter(|name| !name.is_empty()).map(|_| format!("{old}:")),
        };
        let indent = text.indent(key.start).len();
        let indented = |line: String| " ".repeat(indent + style.step) + &line;
        let lines: Vec<String> = kept.into_iter().chain(new).map(indented).collect();
        splices.push(text.lines_after(self.last_line(key.end, indent), &lines));
        Some(splices)
    }

    fn fill_in_flow(&self, Entry { key, value }: &Entry, new: String) -> Option<Vec<Splice>> {
        let (end, old) = (self.end_of(Member { key: Some(key), value }), self.source(value));
        let (head, spaces) = match &value.shape {
            _ if end == key.end => (": {".into(), BARE_KEY),
            Shape::Alias(_) => (format!("{{<<: {old}, "), FIRST_ENTRY),
            _ if value.text().is_some() => (format!("{{{old}: null, "), FIRST_ENTRY),
            _ if !value.is_null() => return None,
            _ => ("{".into(), WAS_IN_FLOW.iter().find(|was| was.1 == old).map_or(2, |was| was.0)),
        };
        Some(vec![Splice(end - old.len()..end, format!("{head}{new}{:spaces$}}}", ""))])
    }

    pub(super) fn insert_in_block(
        &self,
        node: &Node,
        index: usize,
        new: &[String],
    ) -> Option<Vec<Splice>> {
        let (text, members) = (self.text, members(node));
        let first = members.first()?.start();
        let indent = text.indent(first);
        let lines: Vec<String> = new.iter().map(|line| format!("{indent}{line}")).collect();
        Some(vec![match index.checked_sub(1).map(|before| members[before].value.end) {
            Some(end) => text.lines_after(self.last_line(end, indent.len()), &lines),
            None => text.lines_before(first, &lines),
        }])
    }

    /// Where the comma after a member is, if it has one on its line.
    fn comma_after(&self, end: usize) -> Option<usize> {
        let rest = self.text.rest_of_line(end);
        rest.trim_start().starts_with(',').then(|| end + rest.len() - rest.trim_start().len())
    }

    pub(super) fn has_own_lines(&self, member: Member) -> bool {
        let end = self.end_of(member);
        let rest = self.text.rest_of_line(self.comma_after(end).map_or(end, |comma| comma + 1));
        self.text.starts_line(member.start())
            && rest.trim_start().chars().next().is_none_or(|c| c == '#')
    }

    pub(super) fn insert_in_flow(
        &self,
        node: &Node,
        index: usize,
        new: String,
    ) -> Option<Vec<Splice>> {
        let (text, members) = (self.text, members(node));
        if let Some(next) = members.get(index) {
            return Some(vec![Splice::insert(next.start(), new + ", ")]);
        }
        let Some(last) = members.last().copied() else {
            let is_one_line = node.end <= text.line_end(node.start);
            let at = if is_one_line { node.end - 1 } else { node.start + 1 };
            return Some(vec![Splice::insert(at, new)]);
        };
        let end = self.end_of(last);
        if !self.has_own_lines(last) {
            return Some(vec![Splice::insert(end, format!(", {new}"))]);
        }
        let line = format!("{}{new}", text.indent(last.start()));
        Some(match self.comma_after(end) {
            Some(_) => vec![text.lines_after(end, &[line + ","])],
            None => vec![Splice::insert(end, ","), text.lines_after(end, &[line])],
        })
    }

    /// Takes out the member of which the node is the key or the item.
    pub(super) fn take(&self, target: &Node) -> Option<Vec<Splice>> {
        let trail = self.trail_to(target)?;
        self.take_last(&trail, self.text.indent(target.start).len())
    }

    fn is_marked(&self, key: &Node) -> bool {
        self.text.rest_of_line(key.end).contains(ADDED)
    }

    /// Before a map's closing brace, where its opening one has none after it.
    fn trailing_spaces(&self, map: &Node, all: &[Member]) -> usize {
        let inside = self.source(map).strip_prefix('{');
        let is_tight = inside.is_some_and(|rest| !rest.starts_with(char::is_whitespace));
        let gap = all.last().and_then(|last| self.text.body.get(self.end_of(*last)..map.end - 1));
        gap.filter(|gap| is_tight && gap.bytes().all(|byte| byte == b' ')).map_or(0, str::len)
    }

    fn take_last(&self, trail: &[(&Node, usize)], indent: usize) -> Option<Vec<Splice>> {
        let (&(node, index), above) = trail.split_last()?;
        let key_at = |&(node, index): &(&'_ Node, usize)| {
            node.written().get(index).map(|entry| entry.key.clone())
        };
        let (all, holder) = (members(node), above.last().and_then(key_at));
        let holder = holder.filter(|_| self.way != Way::Unpruned);
        if node.is_flow {
            let spaces = self.trailing_spaces(node, &all);
            let restore = |old: &str| Some(vec![Splice(node.start..node.end, old.into())]);
            let was = WAS_IN_FLOW.iter().find(|was| was.0 == spaces);
            return match (&all[..], holder, spaces, was) {
                ([_], Some(_), NO_KEY, _) => self.take_last(above, indent),
                ([_], Some(_), _, Some((_, old))) => restore(old),
                ([_], Some(key), BARE_KEY, _) => Some(vec![Splice::delete(key.end..node.end)]),
                ([first, _], Some(_), FIRST_ENTRY, _) if index == 1 => match first.value.shape {
                    Shape::Alias(_) => restore(self.source(first.value)),
                    _ => restore(self.source(first.key?)),
                },
                _ => Some(self.take_from_flow(&all, index)),
            };
        }
        let (mut going, mut splices) = (vec![all[index]], Vec::new());
        if let Some(key) = holder {
            let is_covered = matches!(key.text(), Some("hosts" | "children"))
                && above.iter().nth_back(1).and_then(key_at).is_some_and(|up| self.is_marked(&up));
            if all.len() == 1 && node.anchor == 0 && (self.is_marked(&key) || is_covered) {
                return self.take_last(above, indent);
            }
            if let Some((head, old)) = self.text.rest_of_line(key.end).split_once(WAS) {
                let old = old.split_whitespace().next().unwrap_or_default();
                let is_kept = |other: Member| {
                    self.source(other.value) == old
                        || other.key.is_some_and(|key| self.source(key) == old)
                            && other.value.is_null()
                };
                let is_as_it_was = match EMPTY.contains(&old) {
                    true => all.len() == 1,
                    false => all.len() == 2 && is_kept(all[1 - index]),
                };
                if is_as_it_was {
                    going.clone_from(&all);
                    let note = key.end + head.len();
                    splices.push(Splice::delete(note..note + WAS.len()));
                }
            }
            let is_merged = node.anchor != 0 && self.document.merged.contains(&node.anchor);
            if all.len() == 1 && splices.is_empty() && is_merged {
                let line = self.text.rest_of_line(key.end);
                let code = line.split_once(" #").map_or(line, |(code, _)| code).trim_end();
                splices.push(Splice::insert(key.end + code.len(), " {}"));
            }
        }
        let text = self.text;
        // A comment is the member's own only if it is further in than the member.
        let is_others = |at: usize| {
            text.line(at).trim_start().starts_with('#') && text.indent(at).len() <= indent
        };
        let lines =
            going.iter().flat_map(|member| text.line_starts(member.start()..member.value.end));
        splices.extend(text.without_lines(lines.filter(|at| !is_others(*at))));
        Some(splices)
    }

    fn take_from_flow(&self, all: &[Member], index: usize) -> Vec<Splice> {
        let (start, end) = (all[index].start(), self.end_of(all[index]));
        let (comma, previous) =
            (self.comma_after(end), index.checked_sub(1).map(|before| self.end_of(all[before])));
        if self.has_own_lines(all[index]) {
            let mut splices = self.text.without_lines(self.text.line_starts(start..end));
            let spare = previous.filter(|_| comma.is_none()).and_then(|end| self.comma_after(end));
            splices.extend(spare.map(|comma| Splice::delete(comma..comma + 1)));
            return splices;
        }
        let is_near = |from: usize, until: usize| !self.text.body[from..until].contains('#');
        vec![Splice::delete(match (previous, all.get(index + 1)) {
            (Some(previous), _) if is_near(previous, start) => previous..end,
            (_, Some(next)) if is_near(end, next.start()) => start..next.start(),
            _ => start..comma.map_or(end, |comma| comma + 1),
        })]
    }

    /// Repeats an entry under other keys, in place of its own.
    pub(super) fn rekey(&self, entry: &Entry, keys: &[String]) -> Option<Vec<Splice>> {
        let (text, in_flow) = (self.text, self.is_in_flow(&entry.key));
        let member = Member::of(entry);
        let (style, end) = (self.style(Some(member)), self.end_of(member));
        let mut keys = keys.iter().map(|key| style.text(key, style.key_quote, in_flow));
        let mut splices = vec![Splice(entry.key.start..entry.key.end, keys.next()?)];
        let rest = &text.body[entry.key.end..end];
        splices.extend(keys.map(|key| match in_flow {
            true => Splice::insert(end, format!(", {key}{rest}")),
            false => {
                let copy = format!("{}{key}{}", text.indent(entry.key.start), rest.trim_end());
                text.lines_after(end, &[copy])
            }
        }));
        Some(splices)
    }
}
