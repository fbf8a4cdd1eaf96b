//! YAML as a tree that keeps each scalar's own text and each node's place.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, Span};
use itertools::Itertools;

const DEEPEST: usize = 32;
/// Counts what aliases expand to, so that an alias bomb is refused at once.
const MOST_NODES: usize = 500_000;

/// The line counts from 1, and the column from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
    pub width: usize,
}

pub type Fault = (Place, String);

#[derive(Clone, Debug)]
pub struct Item {
    pub place: Place,
    pub shape: Shape,
    /// A scalar in quotes, or a block, is text whatever it looks like.
    pub quoted: bool,
}

#[derive(Clone, Debug)]
pub enum Shape {
    Null,
    /// As written: `1.30` stays "1.30".
    Scalar(String),
    List(Vec<Item>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub place: Place,
    pub value: Item,
}

impl Item {
    pub fn text(&self) -> Option<&str> {
        match &self.shape {
            Shape::Scalar(text) => Some(text),
            _ => None,
        }
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.shape {
            Shape::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Item] {
        match &self.shape {
            Shape::List(items) => items,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Item> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    pub fn without(&self, keys: &[&str]) -> Item {
        let kept = self.entries().iter().filter(|entry| !keys.contains(&entry.key.as_str()));
        Item { shape: Shape::Map(kept.cloned().collect()), ..*self }
    }

    /// The place of what the path leads to, or of as much of the path as there is.
    pub fn locate(&self, path: &[String]) -> Place {
        let (mut item, mut place) = (self, self.place);
        for part in path {
            if let Some(entry) = item.entries().iter().find(|entry| entry.key == *part) {
                item = &entry.value;
                place = entry.place;
                if item.text().is_some() && item.place.line == place.line {
                    place.width =
                        (item.place.column + item.place.width).saturating_sub(place.column);
                }
            } else if let Some(member) =
                part.parse().ok().and_then(|index: usize| item.items().get(index))
            {
                item = member;
                place = member.place;
            } else {
                break;
            }
        }
        place
    }
}

fn place_of(span: &Span) -> Place {
    let (start, end) = (&span.start, &span.end);
    let width = if end.line() == start.line() { end.col().saturating_sub(start.col()) } else { 1 };
    Place { line: start.line(), column: start.col(), width }
}

/// A list or map whose end has not come yet.
struct Open {
    place: Place,
    is_map: bool,
    anchor: usize,
    nodes_before: usize,
    children: Vec<Item>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    /// Each with the number of nodes in it.
    anchors: HashMap<usize, (Item, usize)>,
    nodes: usize,
    documents: Vec<Item>,
}

pub fn parse(text: &str) -> Result<Vec<Item>, Fault> {
    if let Some(fault) = (1..).zip(text.lines()).find_map(|(number, line)| pasted(number, line)) {
        return Err(fault);
    }
    let mut builder = Builder::default();
    for next in Parser::new_from_str(text) {
        let (event, span) = next.map_err(|error| {
            let place =
                Place { line: error.marker().line(), column: error.marker().col(), width: 1 };
            let cause = error.info().to_string();
            // The parser looks ahead through brackets, and so can meet its own limit before ours.
            if cause.contains("recursion limit") {
                return (place, too_deep());
            }
            let advice = match cause.contains("tab") {
                true => "indent with spaces",
                false => "check indentation and quotes here and just above",
            };
            (place, format!("this is not valid YAML: {cause}; {advice}"))
        })?;
        builder.take(event, place_of(&span))?;
    }
    builder.documents.retain(|document| !matches!(document.shape, Shape::Null));
    Ok(builder.documents)
}

/// What a copy from a web page leaves behind. The parser would blame another line, or nothing.
fn pasted(number: usize, line: &str) -> Option<Fault> {
    if line.starts_with("```") {
        let place = Place { line: number, column: 0, width: 3 };
        return Some((place, "this is a Markdown code fence; remove the line".into()));
    }
    let (before, _) = line.split_once('\u{a0}')?;
    let in_syntax = matches!(before.trim(), "" | "-")
        || (before.trim_end().ends_with(':') && !before.contains(['#', '"', '\'']));
    let place = Place { line: number, column: before.chars().count(), width: 1 };
    in_syntax.then(|| (place, "this is a no-break space; type an ordinary space".into()))
}

impl Builder {
    fn take(&mut self, event: Event, place: Place) -> Result<(), Fault> {
        let is_map = matches!(event, Event::MappingStart(..));
        match event {
            Event::Scalar(_, _, _, Some(tag)) if !tag.is_yaml_core_schema() => {
                Err((place, format!("the tag {tag} means nothing here; write a plain value")))
            }
            Event::Scalar(text, ScalarStyle::Plain, ..) if text.starts_with(['“', '‘', '„']) => {
                Err((place, format!("{text} has curly quotes; use straight ones, or none")))
            }
            Event::Scalar(text, style, anchor, _) => {
                let null = style == ScalarStyle::Plain
                    && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let shape = if null { Shape::Null } else { Shape::Scalar(text.into_owned()) };
                // Long scalars weigh more, since each alias copies them.
                let length = if let Shape::Scalar(text) = &shape { text.len() } else { 0 };
                let weight = 1 + place.width.max(length) / 256;
                self.nodes += weight;
                self.add(Item { place, shape, quoted: style != ScalarStyle::Plain }, anchor, weight)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                if self.open.len() >= DEEPEST {
                    return Err((place, too_deep()));
                }
                let (nodes_before, children) = (self.nodes, Vec::new());
                self.open.push(Open { place, is_map, anchor, nodes_before, children });
                self.nodes += 1;
                Ok(())
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { place, is_map, anchor, nodes_before, children }) = self.open.pop()
                else {
                    return Ok(());
                };
                let shape =
                    if is_map { Shape::Map(pair_up(children)?) } else { Shape::List(children) };
                self.add(Item { place, shape, quoted: false }, anchor, self.nodes - nodes_before)
            }
            Event::Alias(anchor) => {
                let inside_itself = "this alias is inside its own anchor; write the value out";
                let anchored = self.anchors.get(&anchor).cloned();
                let (item, nodes) = anchored.ok_or_else(|| (place, inside_itself.to_owned()))?;
                if self.open.len() + depth(&item) > DEEPEST {
                    return Err((place, too_deep()));
                }
                self.nodes += nodes;
                self.add(item, 0, nodes)
            }
            _ => Ok(()),
        }
    }

    fn add(&mut self, item: Item, anchor: usize, nodes: usize) -> Result<(), Fault> {
        if self.nodes > MOST_NODES {
            let message =
                format!("the file expands to more than {MOST_NODES} values; use fewer aliases");
            return Err((item.place, message));
        }
        if anchor != 0 {
            self.anchors.insert(anchor, (item.clone(), nodes));
        }
        self.open.last_mut().map_or(&mut self.documents, |open| &mut open.children).push(item);
        Ok(())
    }
}

fn too_deep() -> String {
    format!("this is nested more than {DEEPEST} deep; flatten it")
}

fn depth(item: &Item) -> usize {
    let children = item.items().iter().chain(item.entries().iter().map(|entry| &entry.value));
    children.map(|child| 1 + depth(child)).max().unwrap_or(0)
}

/// Turns keys and values into entries, with `<<` merged in.
fn pair_up(children: Vec<Item>) -> Result<Vec<Entry>, Fault> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for (key, value) in children.into_iter().tuples() {
        let place = key.place;
        match (key.shape, &value.shape) {
            (Shape::Scalar(key), Shape::Map(_) | Shape::List(_)) if key == "<<" => {
                let maps = std::iter::once(&value).chain(value.items());
                merged.extend(maps.flat_map(Item::entries).cloned());
            }
            (Shape::Scalar(key), _) if seen.insert(key.clone()) => {
                entries.push(Entry { key, place, value })
            }
            (Shape::Scalar(key), _) => {
                let advice = match key.as_str() {
                    "apiVersion" => "put a line of --- between documents",
                    _ => "keep one",
                };
                return Err((place, format!("{key:?} is given twice; {advice}")));
            }
            _ => {
                let message = "a key must be plain text; is this an unfilled template?";
                return Err((place, message.into()));
            }
        }
    }
    entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.clone())));
    Ok(entries)
}
