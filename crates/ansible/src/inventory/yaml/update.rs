//! Bringing a written value to a wanted one, a step at a time, touching only what differs.

use serde_json::Value;

use super::edit::Edit;
use super::render::New;
use super::splice::{Member, members};
use super::tree::{Entry, Node, Shape};
use crate::inventory::Vars;
use crate::inventory::text::Splice;
use crate::inventory::value::wrapped;

impl Edit<'_> {
    /// Sets or removes one entry of the map under `holder`, or of the document's own.
    pub(super) fn set(
        &self,
        holder: Option<&Entry>,
        name: &str,
        value: Option<&Value>,
    ) -> Option<Vec<Splice>> {
        let map = holder.map(|holder| &*holder.value).or(self.document.root.as_deref());
        if map.and_then(|map| map.get(name)).map(|entry| entry.value.value()).as_ref() == value {
            return None;
        }
        match (map.map_or(&[][..], Node::written).iter().rfind(|entry| entry.name() == name), value)
        {
            (Some(entry), Some(value)) => self.update(entry, value),
            (Some(entry), None) => self.take(&entry.key),
            (None, Some(_)) => self.put(holder, New { keys: &[name], value }),
            (None, None) => None,
        }
    }

    fn update(&self, entry: &Entry, wanted: &Value) -> Option<Vec<Splice>> {
        let step = match (&entry.value.shape, wanted) {
            (Shape::Map(_), Value::Object(map)) if !map.is_empty() && wrapped(wanted).is_none() => {
                self.update_map(entry, map)
            }
            (Shape::List(_), Value::Array(items)) if !items.is_empty() => {
                self.update_list(&entry.value, items)
            }
            _ => None,
        };
        step.or_else(|| Some(self.replace(entry, wanted)))
    }

    /// Additions come first, so that the map is never empty on the way.
    fn update_map(&self, entry: &Entry, wanted: &Vars) -> Option<Vec<Splice>> {
        let extra = entry.value.entries().into_keys().filter(|name| !wanted.contains_key(&**name));
        wanted
            .iter()
            .find_map(|(name, value)| self.set(Some(entry), name, Some(value)))
            .or_else(|| extra.into_iter().find_map(|name| self.set(Some(entry), &name, None)))
    }

    fn update_list(&self, list: &Node, wanted: &[Value]) -> Option<Vec<Splice>> {
        let items = members(list);
        let old: Vec<Value> = items.iter().map(|item| item.value.value()).collect();
        let index = old.iter().zip(wanted).take_while(|(old, new)| old == new).count();
        let style = self.style(items.get(index).or(items.last()).copied());
        let is_new = wanted.get(index).is_some_and(|new| !old[index..].contains(new));
        match items.get(index).filter(|_| !wanted[index..].contains(&old[index])) {
            Some(Member { value: item, .. })
                if is_new
                    && item.text().is_some()
                    && item.end <= self.text.line_end(item.start) =>
            {
                Some(vec![Splice(item.start..item.end, style.inline(&wanted[index], list.is_flow))])
            }
            Some(item) if !is_new => self.take(item.value),
            _ if list.is_flow => {
                self.insert_in_flow(list, index, style.inline(wanted.get(index)?, true))
            }
            _ => self.insert_in_block(list, index, &[style.item(wanted.get(index)?)]),
        }
    }

    fn replace(&self, Entry { key, value }: &Entry, wanted: &Value) -> Vec<Splice> {
        let (text, in_flow) = (self.text, self.is_in_flow(key));
        let style = self.style(Some(Member { key: Some(key), value }));
        let lines = style.entry(key.text().unwrap_or_default(), wanted);
        let gap = &text.body[key.end..value.start.max(key.end)];
        // With nothing else between key and value, the spacing and a comment can stay.
        if gap.trim_matches(' ') == ":" && (in_flow || value.is_flow || lines.len() == 1) {
            return vec![Splice(value.start..value.end, style.inline(wanted, in_flow))];
        }
        let colon = text.rest_of_line(key.end).find(':').map_or(key.end, |at| key.end + at + 1);
        let end = value.end.max(colon);
        if in_flow || lines.len() == 1 {
            return vec![Splice(colon..end, format!(" {}", style.inline(wanted, in_flow)))];
        }
        let below: Vec<_> =
            lines[1..].iter().map(|line| format!("{}{line}", text.indent(key.start))).collect();
        vec![Splice::delete(colon..end), text.lines_after(end, &below)]
    }
}
