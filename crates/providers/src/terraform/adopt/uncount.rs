//! Takes one index out of a `count`, and leaves the others theirs.
//!
//! Closing the gap would not do: a `moved` block may not start at an index that is still declared,
//! and whatever is derived from `count.index` would change. So the `count` becomes a `for_each` over
//! the same numbers, less the one that has left.

use std::collections::BTreeSet;
use std::ops::Range;

use hcl_edit::Span;
use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body};
use hcl_edit::visit::{Visit, visit_expr};

const OPENING: &str = "{ for index in range(";
const MIDDLE: &str = ") : tostring(index) => index if !contains([";
const CLOSING: &str = "], index) }";

type Splice = (Range<usize>, String);

/// A resource or module call with `count`, or with the `for_each` that an earlier adoption wrote.
struct Counted<'a> {
    /// As other blocks refer to it.
    name: String,
    file: usize,
    span: Range<usize>,
    text: &'a str,
    /// From the argument's name to the end of its value.
    argument: Range<usize>,
    size: &'a str,
    gone: BTreeSet<u64>,
}

pub(super) struct Uncounted {
    /// The new text of each file, in the order given.
    pub texts: Vec<String>,
    /// The block that was named, and those that are counted along with it, such as its ports.
    pub family: Vec<String>,
}

/// `files` are those of one module. `None` where the block is not counted, or cannot be read.
pub(super) fn uncount(files: &[&str], name: &str, index: u64) -> Option<Uncounted> {
    let bodies: Vec<Body> = files.iter().map(|text| text.parse().unwrap_or_default()).collect();
    let blocks = bodies.iter().enumerate().flat_map(|(file, body)| {
        body.blocks().filter_map(move |block| Counted::read(block, file, files[file]))
    });
    let (mut family, mut others): (Vec<_>, Vec<_>) = blocks.partition(|block| block.name == name);
    family.first()?;
    while let Some(at) =
        others.iter().position(|other| family.iter().any(|kin| kin.goes_with(other)))
    {
        family.push(others.remove(at));
    }

    let rewrite = |(file, body): (usize, &Body)| {
        let here = || family.iter().filter(move |block| block.file == file);
        let mut references = References {
            text: files[file],
            family: &family,
            inside: here().map(|block| block.span.clone()).collect(),
            splices: Vec::new(),
        };
        references.visit_body(body);
        let mut splices = references.splices;
        for block in here() {
            let within = |(span, _): &mut Splice| block.argument.contains(&span.start);
            let inner: Vec<Splice> = splices.extract_if(.., within).collect();
            // A count may be the length of another block of the family, which changes now.
            inner.is_empty().then_some(())?;
            splices.push((block.argument.clone(), block.without(index)));
        }
        splices.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
        let mut text = files[file].to_owned();
        splices.into_iter().for_each(|(span, new)| text.replace_range(span, &new));
        (text == files[file] || text.parse::<Body>().is_ok()).then_some(text)
    };
    let texts = bodies.iter().enumerate().map(rewrite).collect::<Option<_>>()?;
    Some(Uncounted { texts, family: family.into_iter().map(|block| block.name).collect() })
}

impl<'a> Counted<'a> {
    fn read(block: &Block, file: usize, text: &'a str) -> Option<Self> {
        let name = match (block.ident.as_str(), &block.labels[..]) {
            ("resource", [kind, name]) => format!("{}.{}", kind.as_str(), name.as_str()),
            ("module", [name]) => format!("module.{}", name.as_str()),
            _ => return None,
        };
        let argument =
            ["count", "for_each"].iter().find_map(|key| block.body.get_attribute(key))?;
        let key = argument.key.span()?;
        let value = argument.value.span()?;
        let mut size = text.get(value.clone())?;
        let mut gone = BTreeSet::new();
        if argument.has_key("for_each") {
            let list;
            (size, list) =
                size.strip_prefix(OPENING)?.strip_suffix(CLOSING)?.rsplit_once(MIDDLE)?;
            gone = list.split(',').map(|index| index.trim().parse().ok()).collect::<Option<_>>()?;
        }
        let span = block.span()?;
        let text = text.get(span.clone())?;
        Some(Self { name, file, span, text, argument: key.start..value.end, size, gone })
    }

    /// They are as many, and one picks out its own instance of the other.
    fn goes_with(&self, other: &Self) -> bool {
        let picks = |from: &Self, to: &Self| {
            from.text.lines().any(|line| {
                ["[", ".*"].iter().any(|next| line.contains(&format!("{}{next}", to.name)))
                    && (line.contains("count.index") || line.contains("each.value"))
            })
        };
        self.size == other.size && (picks(self, other) || picks(other, self))
    }

    fn without(&self, index: u64) -> String {
        let gone = self.gone.iter().chain([&index]).collect::<BTreeSet<_>>();
        let gone: Vec<String> = gone.into_iter().map(u64::to_string).collect();
        format!("for_each = {OPENING}{}{MIDDLE}{}{CLOSING}", self.size, gone.join(", "))
    }
}

/// Finds the expressions that work only with `count`.
struct References<'a> {
    text: &'a str,
    family: &'a [Counted<'a>],
    /// The family's blocks in this file.
    inside: Vec<Range<usize>>,
    splices: Vec<Splice>,
}

impl References<'_> {
    fn source(&self, expression: &Expression) -> Option<&str> {
        self.text.get(expression.span()?)
    }

    /// The block, and what follows the star, in `block[*].rest` or `block.*.rest`.
    fn splat<'t>(&self, text: &'t str) -> Option<(&str, &'t str)> {
        self.family.iter().find_map(|block| {
            let after = text.strip_prefix(&block.name)?;
            Some((&*block.name, after.strip_prefix("[*]").or(after.strip_prefix(".*"))?))
        })
    }

    fn splice(&self, expression: &Expression) -> Option<Splice> {
        let span = expression.span()?;
        let text = self.source(expression)?;
        let is_inside = self.inside.iter().any(|block| block.contains(&span.start));
        let own = |(block, rest): (&str, &str)| format!("{block}[each.value]{rest}");
        match expression {
            Expression::Traversal(_) if is_inside && text == "count.index" => {
                Some((span, "each.value".into()))
            }
            Expression::Traversal(_) => {
                let (block, rest) = self.splat(text)?;
                match rest.strip_suffix("[count.index]").filter(|_| is_inside) {
                    Some(rest) => Some((span, own((block, rest)))),
                    None => {
                        Some((span.start..span.start + block.len(), format!("values({block})")))
                    }
                }
            }
            Expression::FuncCall(call) if is_inside && call.name.name.as_str() == "element" => {
                let list = call.args.get(0)?;
                let index = call.args.get(1)?;
                (self.source(index)? == "count.index").then_some(())?;
                Some((span, own(self.splat(self.source(list)?)?)))
            }
            _ => None,
        }
    }
}

impl Visit for References<'_> {
    fn visit_expr(&mut self, expression: &Expression) {
        match self.splice(expression) {
            Some(splice) => self.splices.push(splice),
            None => visit_expr(self, expression),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEFORE: &str = r#"resource "port" "web" {
  count = var.webs # as many
}
resource "server" "web" {
  count = var.webs
  name  = "web-${count.index + 1}" # not count.index here
  port  = element(port.web.*.id, count.index)
  peer  = server.db[0].id
}
resource "server" "db" {
  count = var.webs
  name  = "db-${count.index}"
}
output "all" { value = server.web[*].name }
"#;

    const AFTER: &str = r#"resource "port" "web" {
  for_each = { for index in range(var.webs) : tostring(index) => index if !contains([1], index) } # as many
}
resource "server" "web" {
  for_each = { for index in range(var.webs) : tostring(index) => index if !contains([1], index) }
  name  = "web-${each.value + 1}" # not count.index here
  port  = port.web[each.value].id
  peer  = server.db[0].id
}
resource "server" "db" {
  count = var.webs
  name  = "db-${count.index}"
}
output "all" { value = values(server.web)[*].name }
"#;

    fn without(text: &str, index: u64) -> String {
        uncount(&[text], "server.web", index).unwrap().texts.remove(0)
    }

    #[test]
    fn only_the_family_changes_and_only_where_it_must() {
        assert_eq!(without(BEFORE, 1), AFTER);
        let windows = |text: &str| text.replace('\n', "\r\n");
        assert_eq!(without(&windows(BEFORE), 1), windows(AFTER));
    }

    #[test]
    fn it_can_be_done_again() {
        assert_eq!(without(AFTER, 1), AFTER);
        assert_eq!(without(AFTER, 0), AFTER.replace("([1],", "([0, 1],"));
        assert!(uncount(&[BEFORE], "server.other", 0).is_none());
    }
}
