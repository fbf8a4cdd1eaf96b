//! The little of XML that vSphere's SOAP uses. Text is always escaped as it is written.

use std::str::FromStr;

pub const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";
/// vCenter's answers nest about a dozen deep. Without a bound, one could overflow the stack.
const DEEPEST: usize = 200;

/// Has no `Debug`, as it may hold a password or user data.
#[derive(Clone, Default)]
pub struct Element {
    pub name: String,
    /// Its `xsi:type`.
    pub kind: Option<String>,
    /// Its `type`, if it refers to a managed object.
    target: Option<String>,
    pub text: String,
    pub children: Vec<Element>,
}

/// Refers to one of vCenter's managed objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ref {
    pub kind: String,
    pub value: String,
}

pub fn leaf(name: &str, text: impl ToString) -> Element {
    Element { name: name.into(), text: text.to_string(), ..Element::default() }
}

/// The children must be in the order of the WSDL.
pub fn branch(name: &str, children: impl IntoIterator<Item = Element>) -> Element {
    Element { name: name.into(), children: children.into_iter().collect(), ..Element::default() }
}

impl Ref {
    pub fn named(&self, name: &str) -> Element {
        Element { target: Some(self.kind.clone()), ..leaf(name, &self.value) }
    }
}

impl Element {
    pub fn parse(text: &str) -> Option<Self> {
        Self::from_node(roxmltree::Document::parse(text).ok()?.root_element(), DEEPEST)
    }

    fn from_node(node: roxmltree::Node, levels: usize) -> Option<Self> {
        let levels = levels.checked_sub(1)?;
        let attribute = |namespace: Option<&str>| {
            let found = node
                .attributes()
                .find(|attribute| attribute.name() == "type" && attribute.namespace() == namespace);
            found.map(|attribute| attribute.value().to_owned())
        };
        let elements = node.children().filter(roxmltree::Node::is_element);
        let children: Vec<Self> =
            elements.map(|child| Self::from_node(child, levels)).collect::<Option<_>>()?;
        Some(Self {
            name: node.tag_name().name().into(),
            kind: attribute(Some(SCHEMA_INSTANCE)),
            target: attribute(None),
            text: node.text().filter(|_| children.is_empty()).unwrap_or_default().into(),
            children,
        })
    }

    pub fn of_kind(self, kind: &str) -> Self {
        Self { kind: Some(kind.into()), ..self }
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// The text of a child; empty if there is none.
    pub fn text_of(&self, name: &str) -> &str {
        self.child(name).map_or("", |child| &child.text)
    }

    pub fn value_of<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text_of(name).parse().ok()
    }

    pub fn reference(&self) -> Option<Ref> {
        Some(Ref { kind: self.target.clone()?, value: self.text.clone() })
    }

    pub fn reference_of(&self, name: &str) -> Option<Ref> {
        self.child(name)?.reference()
    }

    pub fn write(&self, out: &mut String) {
        out.extend(["<", &self.name]);
        for (name, value) in [("type", &self.target), ("xsi:type", &self.kind)] {
            if let Some(value) = value {
                out.extend([" ", name, "=\""]);
                escape(value, out);
                out.push('"');
            }
        }
        out.push('>');
        escape(&self.text, out);
        self.children.iter().for_each(|child| child.write(out));
        out.extend(["</", &self.name, ">"]);
    }
}

fn escape(text: &str, out: &mut String) {
    for character in text.chars() {
        match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '"' => out.push_str("&quot;"),
            '\r' => out.push_str("&#13;"),
            '\t' | '\n' => out.push(character),
            // XML has no way to write these.
            '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => out.push(char::REPLACEMENT_CHARACTER),
            _ => out.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let text = "</name><spec a=\"b\">&amp; ]]> é\r\n";
        let reference = Ref { kind: "\"><x".into(), value: text.into() };
        let mut written = String::new();
        branch("call", [reference.named("name"), leaf("bell", "\x07")]).write(&mut written);
        let read = Element::parse(&written).unwrap();
        assert_eq!(read.children.len(), 2);
        assert_eq!(read.reference_of("name"), Some(reference));
    }

    #[test]
    fn an_answer_that_nests_without_end_is_refused() {
        let nested = |depth| Element::parse(&("<a>".repeat(depth) + &"</a>".repeat(depth)));
        assert!(nested(DEEPEST).is_some());
        assert!(nested(100_000).is_none());
    }

    #[test]
    fn the_two_type_attributes_are_told_apart_under_any_prefix() {
        let text =
            format!(r#"<v xmlns:a="{SCHEMA_INSTANCE}" a:type="Reference" type="Task">t</v>"#);
        let read = Element::parse(&text).unwrap();
        assert_eq!(read.kind.as_deref(), Some("Reference"));
        assert_eq!(read.reference().unwrap().kind, "Task");
    }
}
