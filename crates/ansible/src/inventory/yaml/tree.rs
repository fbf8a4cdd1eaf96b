//! A YAML document as a tree that keeps each node's place.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::scalar::Scalar;
use crate::inventory::error::Fault;
use crate::inventory::value::{Setting, UNSAFE, key_text};

#[derive(Debug)]
pub struct Node {
    /// In bytes, without its anchor or tag. A scalar that is left out has no length.
    pub start: usize,
    pub end: usize,
    pub line: usize,
    /// Zero for none.
    pub anchor: usize,
    pub is_flow: bool,
    pub shape: Shape,
}

#[derive(Debug)]
pub enum Shape {
    Scalar(Scalar),
    /// The key `<<`.
    Merge,
    List(Vec<Arc<Node>>),
    Map(Vec<Entry>),
    Alias(Arc<Node>),
}

#[derive(Debug)]
pub struct Entry {
    pub key: Arc<Node>,
    pub value: Arc<Node>,
}

impl Entry {
    pub fn name(&self) -> Cow<'_, str> {
        self.key.text().map_or_else(|| key_text(&self.key.value()).into(), Cow::from)
    }

    pub fn is_merge(&self) -> bool {
        matches!(self.key.shape, Shape::Merge)
    }

    /// The maps that a merge key names, the weakest first.
    pub fn merged(&self) -> Vec<&Node> {
        match &self.value.target().shape {
            Shape::List(items) => items.iter().rev().map(|item| item.target()).collect(),
            _ => vec![self.value.target()],
        }
    }
}

impl Node {
    /// What an alias stands for, or else the node itself.
    pub fn target(&self) -> &Node {
        match &self.shape {
            Shape::Alias(target) => target,
            _ => self,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.target().shape {
            Shape::Scalar(Scalar::Text(text) | Scalar::Unsafe(text)) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.target().shape, Shape::Scalar(Scalar::Other(Value::Null)))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.target().shape, Shape::Map(_))
    }

    /// As Python's `not`.
    pub fn is_falsy(&self) -> bool {
        match &self.target().shape {
            Shape::Scalar(Scalar::Other(value)) => {
                value.is_null() || *value == false || value.as_f64() == Some(0.0)
            }
            Shape::List(items) => items.is_empty(),
            Shape::Map(entries) => entries.is_empty(),
            _ => self.text() == Some(""),
        }
    }

    /// The entries that are written in this very place.
    pub fn written(&self) -> &[Entry] {
        match &self.shape {
            Shape::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The entries that count: merged ones first, and of two with one key the later in the
    /// earlier's place.
    pub fn entries(&self) -> IndexMap<Cow<'_, str>, &Entry> {
        let written = self.target().written();
        let mut entries = IndexMap::with_capacity(written.len());
        for merge in written.iter().filter(|entry| entry.is_merge()) {
            entries.extend(merge.merged().into_iter().flat_map(Node::entries));
        }
        let own = written.iter().filter(|entry| !entry.is_merge());
        entries.extend(own.map(|entry| (entry.name(), entry)));
        entries
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries().get(key).copied()
    }

    pub fn value(&self) -> Value {
        match &self.shape {
            Shape::Scalar(Scalar::Text(text)) => text.as_str().into(),
            Shape::Scalar(Scalar::Unsafe(text)) => json!({UNSAFE: text}),
            Shape::Scalar(Scalar::Other(value)) => value.clone(),
            Shape::Merge => "<<".into(),
            Shape::List(items) => items.iter().map(|item| item.value()).collect(),
            Shape::Map(_) => {
                let entries = self.entries().into_iter();
                entries.map(|(name, entry)| (name, entry.value.value())).collect()
            }
            Shape::Alias(target) => target.value(),
        }
    }

    /// The node as a map of variables.
    pub fn settings(&self, what: impl FnOnce() -> String) -> Result<Arc<[Setting]>, Fault> {
        if self.is_falsy() {
            return Ok(Arc::default());
        } else if !self.is_map() {
            let cause = format!("{} must be a map", what());
            return Err(Fault::new(cause, "write each as `name: value`").at(self.line));
        }
        let setting = |(name, entry): (Cow<str>, &Entry)| Setting {
            name: name.into_owned(),
            value: entry.value.value(),
            line: entry.key.line,
        };
        Ok(self.entries().into_iter().map(setting).collect())
    }
}
