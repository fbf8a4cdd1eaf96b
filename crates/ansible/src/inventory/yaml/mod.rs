//! YAML and JSON, as Ansible's loader reads them.

mod edit;
pub mod groups;
mod render;
mod scalar;
mod splice;
mod strict;
mod tree;
mod update;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span, StructureStyle, Tag};
use itertools::Itertools;
use serde_json::{Value, json};

pub use self::edit::Edit;
use self::scalar::Scalar;
use self::tree::{Entry, Node, Shape};
use super::error::{Fault, Kind, quoted};
use super::text::Text;
use super::value::VAULT;

const DEEPEST: usize = 128;
/// How many nodes aliases may stand for, so that an alias bomb is refused before it is expanded.
const MOST_ALIASED: usize = 2_000_000;
/// Long text weighs as several nodes.
const BYTES_PER_NODE: usize = 64;

#[derive(Debug)]
pub struct Document {
    /// `None` for a file of nothing but comments.
    pub root: Option<Arc<Node>>,
    pub warnings: Vec<Fault>,
    is_json: bool,
    /// Anchors that a merge key uses, which must stay maps.
    merged: HashSet<usize>,
}

/// What a node would come to with its aliases expanded.
#[derive(Clone, Copy)]
struct Bulk {
    nodes: usize,
    height: usize,
}

/// A list or map whose end has not come yet.
struct Open {
    node: Node,
    children: Vec<Arc<Node>>,
    bulk: Bulk,
    is_unsafe: bool,
    is_set: bool,
}

struct Builder<'a> {
    text: &'a Text,
    document: Document,
    open: Vec<Open>,
    anchors: HashMap<usize, (Arc<Node>, Bulk)>,
    anchor_names: HashSet<String>,
    aliased: usize,
    /// Where the latest token ended.
    reached: usize,
}

impl Document {
    pub fn parse(text: &Text) -> Result<Self, Fault> {
        if let Some(line) = text.line_of_stray_byte() {
            return Err(Fault::new("this line is not UTF-8", "save the file as UTF-8").at(line));
        }
        let body = text.body.as_str();
        let is_json = !text.has_bom && serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok();
        let document = Self { root: None, warnings: Vec::new(), is_json, merged: HashSet::new() };
        let mut builder = Builder {
            text,
            document,
            open: Vec::new(),
            anchors: HashMap::new(),
            anchor_names: HashSet::new(),
            aliased: 0,
            reached: 0,
        };
        if !is_json {
            strict::check_characters(text)?;
        }
        let has_tabs = !is_json && body.contains('\t');
        let options = granit_parser::options! {
            emit_comments: false,
            emit_anchor_events: true,
            block_scalar_eof_without_line_feed: true,
        };
        for event in Parser::new_from_str_with_options(body, options) {
            let (event, span) = event.map_err(|error| syntax_fault(body, &error))?;
            if has_tabs && !builder.is_in_flow() {
                let start = span.start.byte_offset().unwrap_or_default();
                strict::check_gap(text, builder.reached..start)?;
            }
            builder.take(event, &span)?;
        }
        Ok(builder.document)
    }
}

fn syntax_fault(body: &str, error: &ScanError) -> Fault {
    let line = error.marker().line();
    let text = body.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let remedy = if error.info().to_string().contains("recursion limit") {
        "values are nested too deep, so flatten them"
    } else if text.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if text.contains(": {{") {
        "quote a value that starts with {{"
    } else {
        "check the indentation and quoting here and just above"
    };
    let kind = if *error.kind() == ErrorKind::UnknownAnchor { Kind::Anchor } else { Kind::Input };
    Fault { kind, line, ..Fault::new(format!("invalid YAML: {}", error.info()), remedy) }
}

/// `!vault` or `!!str`.
fn tag_name(tag: &Tag) -> String {
    match tag.suffix_in_namespace("tag:yaml.org,2002:") {
        Some(suffix) => format!("!!{suffix}"),
        None => format!("{}{}", tag.handle(), tag.suffix()),
    }
}

fn unknown_tag(name: &str) -> Fault {
    let cause = format!("Ansible does not know the tag {} here", quoted(name));
    Fault::new(cause, "quote a value that starts with !")
}

impl Builder<'_> {
    fn take(&mut self, event: Event, span: &Span) -> Result<(), Fault> {
        let line = span.start.line();
        let here = |fault: Fault| fault.at(line);
        let range = span.byte_range().unwrap_or(self.reached..self.reached);
        let (start, end) = (range.start, range.end);
        let node = |anchor, is_flow, shape| Node { start, end, line, anchor, is_flow, shape };
        match event {
            Event::DocumentStart(..) if self.document.root.is_some() => {
                Err(Fault::new("a second YAML document starts here", "Ansible reads only one")
                    .at(line))
            }
            Event::Scalar(text, style, anchor, tag) => {
                let bulk = Bulk { nodes: 1 + text.len() / BYTES_PER_NODE, height: 1 };
                let shape = self.scalar(&text, style, tag.as_deref()).map_err(here)?;
                if style == ScalarStyle::Plain && !text.is_empty() && self.is_in_flow() {
                    strict::check_colon(self.text, end)?;
                }
                let mut node = node(anchor, false, shape);
                if style == ScalarStyle::Plain
                    && (text.is_empty() || self.text.body.get(range) != Some("~") && text == "~")
                {
                    node.start = self.reached;
                    node.end = self.reached;
                } else if matches!(style, ScalarStyle::Literal | ScalarStyle::Folded) {
                    node.end = self.text.body[..end].trim_end().len();
                    node.start = node.start.min(node.end.saturating_sub(1));
                }
                self.add(node, bulk)
            }
            Event::Anchor(_, name) if !self.anchor_names.insert(name.to_string()) => {
                let cause = format!("the anchor {} is defined twice", quoted(&name));
                Err(Fault { kind: Kind::Anchor, line, ..Fault::new(cause, "rename one") })
            }
            Event::Anchor(_, name)
                if name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-') =>
            {
                let cause =
                    format!("the anchor {} may have only letters, digits, - and _", quoted(&name));
                Err(Fault::plain(cause).at(line))
            }
            Event::Alias(anchor) => {
                let Some((target, bulk)) = self.anchors.get(&anchor).cloned() else {
                    let cause = "an alias is inside its own anchor, a cycle";
                    return Err(Fault::new(cause, "remove it").at(line));
                };
                self.aliased += bulk.nodes;
                if self.aliased > MOST_ALIASED {
                    let cause = format!("aliases expand to over {MOST_ALIASED} values");
                    return Err(Fault::new(cause, "nest fewer of them").at(line));
                }
                self.add(node(0, false, Shape::Alias(target)), bulk)
            }
            Event::SequenceStart(style, anchor, tag) => {
                let node = node(anchor, style == StructureStyle::Flow, Shape::List(Vec::new()));
                self.begin(node, tag.as_deref()).map_err(here)
            }
            Event::MappingStart(style, anchor, tag) => {
                let node = node(anchor, style == StructureStyle::Flow, Shape::Map(Vec::new()));
                self.begin(node, tag.as_deref()).map_err(here)
            }
            Event::SequenceEnd | Event::MappingEnd => self.close(start),
            _ => Ok(()),
        }
    }

    fn is_in_flow(&self) -> bool {
        self.open.last().is_some_and(|open| open.node.is_flow)
    }

    fn is_at_key(&self) -> bool {
        self.open.last().is_some_and(|open| open.node.is_map() && open.children.len() % 2 == 0)
    }

    fn is_unsafe(&self, tag: Option<&str>) -> bool {
        tag == Some("!unsafe") || self.open.last().is_some_and(|open| open.is_unsafe)
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Shape, Fault> {
        let tag = tag.map(tag_name);
        let scalar = match tag.as_deref() {
            None if style != ScalarStyle::Plain => Scalar::Text(text.into()),
            None if self.document.is_json => {
                Scalar::Other(serde_json::from_str(text).unwrap_or_else(|_| text.into()))
            }
            None if text == "<<" && self.is_at_key() => return Ok(Shape::Merge),
            None if (text == "<<" || text == "=") && !self.is_at_key() => {
                let cause = format!("a bare {text} is not a valid YAML value");
                return Err(Fault::new(cause, "quote it"));
            }
            None | Some("!" | "!unsafe") => {
                scalar::resolve(text)?.map_or_else(|| Scalar::Text(text.into()), Scalar::Other)
            }
            Some("!vault" | "!vault-encrypted") => match scalar::resolve(text)? {
                None => Scalar::Other(json!({VAULT: text})),
                Some(_) => return Err(Fault::plain("!vault needs the text from ansible-vault")),
            },
            Some(name) => {
                scalar::convert(name.strip_prefix("!!").ok_or_else(|| unknown_tag(name))?, text)?
            }
        };
        Ok(Shape::Scalar(match scalar {
            Scalar::Text(text) if self.is_unsafe(tag.as_deref()) => Scalar::Unsafe(text),
            scalar => scalar,
        }))
    }

    fn begin(&mut self, node: Node, tag: Option<&Tag>) -> Result<(), Fault> {
        let tag = tag.map(tag_name);
        match (tag.as_deref(), node.is_map()) {
            (None | Some("!" | "!unsafe"), _) => {}
            (Some("!!map" | "!!python/dict" | "!!set"), true) | (Some("!!seq"), false) => {}
            (Some(name), _) => return Err(unknown_tag(name)),
        }
        let (is_unsafe, is_set) = (self.is_unsafe(tag.as_deref()), tag.as_deref() == Some("!!set"));
        let bulk = Bulk { nodes: 1, height: 1 };
        self.reached = node.start;
        self.open.push(Open { node, children: Vec::new(), bulk, is_unsafe, is_set });
        Ok(())
    }

    fn close(&mut self, at: usize) -> Result<(), Fault> {
        let Some(Open { mut node, children, bulk, is_set, .. }) = self.open.pop() else {
            return Ok(());
        };
        let has_bracket = node.is_flow && self.text.body[at..].starts_with(['}', ']']);
        node.end = if has_bracket { at + 1 } else { self.reached };
        node.shape = if is_set {
            Shape::List(children.into_iter().step_by(2).collect())
        } else if node.is_map() {
            Shape::Map(self.entries(children)?)
        } else {
            Shape::List(children)
        };
        self.add(node, bulk)
    }

    fn entries(&mut self, children: Vec<Arc<Node>>) -> Result<Vec<Entry>, Fault> {
        let mut entries = Vec::with_capacity(children.len() / 2);
        for (key, value) in children.into_iter().tuples() {
            let entry = Entry { key, value };
            let fault = |cause, remedy| Err(Fault::new(cause, remedy).at(entry.key.line));
            if matches!(entry.key.target().shape, Shape::Map(_) | Shape::List(_)) {
                return fault("a key is a list or a map", "quote a value that starts with {{");
            }
            if entry.is_merge() {
                if !entry.merged().iter().all(|map| map.is_map()) {
                    return fault("<< can merge only maps", "give the anchor entries, or {}");
                }
                self.document.merged.extend(entry.merged().iter().map(|map| map.anchor));
            }
            entries.push(entry);
        }
        let mut seen = HashSet::with_capacity(entries.len());
        let own = entries.iter().filter(|entry| !entry.is_merge());
        for entry in own.filter(|entry| !seen.insert(entry.name())) {
            let cause = format!("the key {} is repeated", quoted(&entry.name()));
            let warning = Fault::new(cause, "only the last counts").at(entry.key.line);
            self.document.warnings.push(warning);
        }
        Ok(entries)
    }

    fn add(&mut self, node: Node, bulk: Bulk) -> Result<(), Fault> {
        if self.open.len() + bulk.height > DEEPEST {
            let cause = format!("values are nested over {DEEPEST} deep");
            return Err(Fault::new(cause, "flatten them").at(node.line));
        }
        self.reached = node.end;
        let node = Arc::new(node);
        if node.anchor != 0 {
            self.anchors.insert(node.anchor, (node.clone(), bulk));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.bulk.nodes += bulk.nodes;
                parent.bulk.height = parent.bulk.height.max(bulk.height + 1);
                parent.children.push(node);
            }
            None => self.document.root = Some(node),
        }
        Ok(())
    }
}

/// Whether Ansible would read this text, with no quotes, as the same text.
fn is_plain_text(text: &str) -> bool {
    scalar::resolve(text) == Ok(None::<Value>) && !matches!(text, "<<" | "=")
}
