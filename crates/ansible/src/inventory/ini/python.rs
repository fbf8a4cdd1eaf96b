//! Python's literals, which give the values of an INI inventory their types.

use itertools::Itertools;
use serde_json::{Map, Number, Value, json};

use crate::inventory::error::Fault;
use crate::inventory::value::{UNSAFE, double_quoted, integer, key_text};

const DEEPEST: usize = 100;

/// What Ansible makes of an INI value once its quotes are gone: the literal if it is one, and otherwise the text.
pub fn typed(text: &str) -> Result<Value, Fault> {
    let mut reader = Reader { rest: text, depth: 0, is_unhashable: false };
    match reader.whole() {
        Some(_) if reader.is_unhashable => {
            let cause = "Python cannot make a set or a key of a list, set or map";
            Err(Fault::new(cause, "quote the value"))
        }
        Some(value) => Ok(value),
        None => Ok(text.into()),
    }
}

/// A literal that [`typed`] reads back as this value.
pub fn literal(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => double_quoted(text),
        Value::Array(items) => format!("[{}]", items.iter().map(literal).join(", ")),
        Value::Object(map) => {
            let pair = |(key, value): (&String, _)| double_quoted(key) + ": " + &literal(value);
            format!("{{{}}}", map.iter().map(pair).join(", "))
        }
    }
}

struct Reader<'a> {
    rest: &'a str,
    depth: usize,
    is_unhashable: bool,
}

/// A value, and whether Python can hash it.
type Item = (Value, bool);

impl Reader<'_> {
    fn whole(&mut self) -> Option<Value> {
        let (value, _) = self.tuple()?;
        self.skip_blanks();
        self.rest.is_empty().then_some(value)
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        if self.rest.starts_with('#') {
            self.rest = "";
        }
    }

    fn take(&mut self, token: &str) -> bool {
        self.skip_blanks();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn at_close(&mut self) -> bool {
        self.skip_blanks();
        self.rest.is_empty() || self.rest.starts_with([')', ']', '}'])
    }

    /// The items that follow `first`, up to a closing bracket.
    fn items(&mut self, first: Item) -> Option<Vec<Item>> {
        let mut items = vec![first];
        while self.take(",") && !self.at_close() {
            items.push(self.item()?);
        }
        Some(items)
    }

    /// One value, or several with commas.
    fn tuple(&mut self) -> Option<Item> {
        let first = self.item()?;
        self.skip_blanks();
        if !self.rest.starts_with(',') {
            return Some(first);
        }
        let items = self.items(first)?;
        let is_hashable = items.iter().all(|(_, is_hashable)| *is_hashable);
        Some((items.into_iter().map(|(value, _)| value).collect(), is_hashable))
    }

    fn item(&mut self) -> Option<Item> {
        self.skip_blanks();
        let close = match self.rest.chars().next()? {
            '(' => ")",
            '[' => "]",
            '{' => "}",
            _ => return self.atom(),
        };
        self.rest = &self.rest[1..];
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= DEEPEST)?;
        let item = match (close, self.at_close()) {
            ("}", true) => (Map::new().into(), false),
            (_, true) => (Value::Array(Vec::new()), close == ")"),
            (")", _) => self.tuple()?,
            ("]", _) => {
                let first = self.item()?;
                (self.items(first)?.into_iter().map(|(value, _)| value).collect(), false)
            }
            _ => (self.map_or_set()?, false),
        };
        self.depth -= 1;
        self.take(close).then_some(item)
    }

    fn map_or_set(&mut self) -> Option<Value> {
        let mut key = self.item()?;
        if !self.take(":") {
            let items = self.items(key)?;
            self.is_unhashable |= items.iter().any(|(_, is_hashable)| !is_hashable);
            let members = items.into_iter().map(|(value, _)| value);
            // Python's order is by hash: sorted for small numbers, and by chance for text.
            let members = members.sorted_by_cached_key(|value| (value.as_i64(), value.to_string()));
            return Some(members.dedup().collect());
        }
        let mut map = Map::new();
        loop {
            self.is_unhashable |= !key.1;
            map.insert(key_text(&key.0), self.item()?.0);
            if !self.take(",") || self.at_close() {
                return Some(map.into());
            }
            key = self.item()?;
            self.take(":").then_some(())?;
        }
    }

    fn atom(&mut self) -> Option<Item> {
        let value = if self.take("True") {
            true.into()
        } else if self.take("False") {
            false.into()
        } else if self.take("None") {
            Value::Null
        } else if self.take("...") {
            "...".into()
        } else if self.take("set()") {
            return Some((Value::Array(Vec::new()), false));
        } else if self.rest.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
            self.signed_number()?
        } else {
            let (mut text, is_bytes) = self.string()?;
            while !self.at_close() && !self.rest.starts_with([',', ':']) {
                text += &self.string().filter(|(_, also_bytes)| *also_bytes == is_bytes)?.0;
            }
            if is_bytes { json!({UNSAFE: text}) } else { text.into() }
        };
        Some((value, true))
    }

    /// Ansible lists a complex number as its text.
    fn signed_number(&mut self) -> Option<Value> {
        let is_negative = ["-", "+"].into_iter().find(|sign| self.take(sign)) == Some("-");
        let number = self.number(is_negative)?;
        let size = number.as_f64()?;
        if self.take_imaginary_unit() {
            let text = if is_negative { format!("(-0{size}j)") } else { format!("{size}j") };
            return Some(text.into());
        }
        let Some(sign) = ["+", "-"].into_iter().find(|sign| self.take(sign)) else {
            return Some(number);
        };
        let imaginary = self.number(false)?.as_f64()?;
        self.take_imaginary_unit().then(|| format!("({size}{sign}{imaginary}j)").into())
    }

    fn take_imaginary_unit(&mut self) -> bool {
        self.rest.strip_prefix(['j', 'J']).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self, is_negative: bool) -> Option<Value> {
        self.skip_blanks();
        let radix = match self.rest.as_bytes() {
            [b'0', b'x' | b'X', ..] => 16,
            [b'0', b'o' | b'O', ..] => 8,
            [b'0', b'b' | b'B', ..] => 2,
            _ => 10,
        };
        if radix != 10 {
            self.rest = self.rest[2..].strip_prefix('_').unwrap_or(&self.rest[2..]);
            return integer(&self.digits(radix), radix, is_negative);
        }
        let mut text = self.digits(10);
        let whole_length = text.len();
        if let Some(rest) = self.rest.strip_prefix('.') {
            self.rest = rest;
            text = format!("{text}.{}", self.digits(10));
        }
        if let Some(rest) = self.rest.strip_prefix(['e', 'E']) {
            self.rest = rest.strip_prefix(['+', '-']).unwrap_or(rest);
            let sign = if rest.starts_with('-') { "-" } else { "" };
            text = format!("{text}e{sign}{}", self.digits(10));
        }
        if text.len() > whole_length || self.rest.starts_with(['j', 'J']) {
            let size: f64 = text.parse().ok()?;
            // One too large for JSON stays text.
            return Number::from_f64(if is_negative { -size } else { size }).map(Value::Number);
        }
        let has_leading_zero = text.starts_with('0') && text.contains(|c| c != '0');
        integer(&text, 10, is_negative).filter(|_| !has_leading_zero)
    }

    /// An underscore may stand between two digits.
    fn digits(&mut self, radix: u32) -> String {
        let mut digits = String::new();
        loop {
            let rest = self.rest.strip_prefix('_').filter(|_| !digits.is_empty());
            let rest = rest.unwrap_or(self.rest);
            let Some(digit) = rest.chars().next().filter(|c| c.is_digit(radix)) else {
                return digits;
            };
            digits.push(digit);
            self.rest = &rest[1..];
        }
    }

    /// The text, and whether it is written as bytes.
    fn string(&mut self) -> Option<(String, bool)> {
        let start = self.rest.bytes().take(3).position(|byte| byte == b'"' || byte == b'\'')?;
        let (prefix, rest) = self.rest.split_at(start);
        let prefix = prefix.to_ascii_lowercase();
        ["", "r", "u", "b", "rb", "br"].contains(&prefix.as_str()).then_some(())?;
        let (is_raw, is_bytes) = (prefix.contains('r'), prefix.contains('b'));
        let quote =
            ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote))?;
        self.rest = &rest[quote.len()..];
        let mut text = String::new();
        while !self.rest.starts_with(quote) {
            match self.next_char().filter(|c| c.is_ascii() || !is_bytes)? {
                '\\' if is_raw => text.extend(['\\', self.next_char()?]),
                '\\' => self.escape(&mut text, is_bytes)?,
                c => text.push(c),
            }
        }
        self.rest = &self.rest[quote.len()..];
        if is_bytes {
            let bytes: Vec<u8> = text.chars().map(|c| c as u8).collect();
            text = String::from_utf8_lossy(&bytes).into_owned();
        }
        Some((text, is_bytes))
    }

    fn next_char(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn escape(&mut self, text: &mut String, is_bytes: bool) -> Option<()> {
        let octal = self.rest.chars().take(3).take_while(|c| c.is_digit(8)).count();
        let c = if octal > 0 {
            self.coded(octal, 8)?
        } else {
            match self.next_char()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                'x' => self.coded(2, 16)?,
                'u' if !is_bytes => self.coded(4, 16)?,
                'U' if !is_bytes => self.coded(8, 16)?,
                'N' if !is_bytes => return None,
                c @ ('\\' | '\'' | '"') => c,
                c => {
                    text.push('\\');
                    c
                }
            }
        };
        text.push(c);
        Some(())
    }

    fn coded(&mut self, length: usize, radix: u32) -> Option<char> {
        let (digits, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        let code = digits.chars().try_fold(0, |code, c| Some(code * radix + c.to_digit(radix)?));
        char::from_u32(code?)
    }
}
