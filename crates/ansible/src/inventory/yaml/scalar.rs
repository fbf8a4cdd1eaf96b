//! YAML 1.1's scalars, as PyYAML types them: `yes`, `0644`, `22:22`, `2024-02-03`.

use serde_json::Value;

use crate::inventory::error::Fault;
use crate::inventory::value::{float, integer};

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Text(String),
    /// Text that Ansible never templates.
    Unsafe(String),
    /// Anything that is not text to Python, though a date is listed as text.
    Other(Value),
}

/// The meaning of a scalar with no quotes and no tag. `Ok(None)` is text.
pub fn resolve(text: &str) -> Result<Option<Value>, Fault> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Some(false.into())
        }
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => None,
        _ => match whole_number(text).or_else(|| fraction(text)) {
            Some(number) => Some(number),
            None => timestamp(text)?,
        },
    })
}

/// The meaning of a scalar with a tag such as `!!int`.
pub fn convert(kind: &str, text: &str) -> Result<Scalar, Fault> {
    let value = match kind {
        "str" | "python/unicode" => return Ok(Scalar::Text(text.into())),
        "null" => Some(Value::Null),
        "bool" => resolve(&text.to_lowercase())?.filter(Value::is_boolean),
        "int" => whole_number(text.trim()),
        "float" => fraction(text).or_else(|| text.trim().parse().ok().map(float)),
        "timestamp" => timestamp(text)?,
        _ => return Err(Fault::new(format!("the tag !!{kind} cannot be listed"), "remove it")),
    };
    let invalid = || Fault::new(format!("the value is not a valid !!{kind}"), "remove the tag");
    value.map(Scalar::Other).ok_or_else(invalid)
}

fn unsigned(text: &str) -> (&str, bool) {
    (text.strip_prefix(['+', '-']).unwrap_or(text), text.starts_with('-'))
}

fn is_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c.is_digit(radix) || c == '_')
}

/// `1:30:00`
fn base_60(text: &str) -> Option<f64> {
    let (first, rest) = text.split_once(':')?;
    let first = Some(first).filter(|first| is_digits(first, 10))?.replace('_', "").parse().ok()?;
    rest.split(':').try_fold(first, |sum: f64, part| match part.as_bytes() {
        [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9'] => Some(sum * 60.0 + part.parse::<f64>().ok()?),
        _ => None,
    })
}

fn whole_number(text: &str) -> Option<Value> {
    let (size, is_negative) = unsigned(text);
    let (digits, radix) = match size.as_bytes() {
        [b'0', b'b', ..] => (&size[2..], 2),
        [b'0', b'x', ..] => (&size[2..], 16),
        [b'0', ..] => (size, 8),
        [b'1'..=b'9', ..] if size.contains(':') => {
            let rough = base_60(size)?;
            let exact = size.split(':').try_fold(0_u64, |sum, part| {
                sum.checked_mul(60)?.checked_add(part.replace('_', "").parse().ok()?)
            });
            let digits = exact.map_or_else(|| format!("{rough:.0}"), |exact| exact.to_string());
            return integer(&digits, 10, is_negative);
        }
        [b'1'..=b'9', ..] => (size, 10),
        _ => return None,
    };
    is_digits(digits, radix).then(|| integer(&digits.replace('_', ""), radix, is_negative))?
}

fn fraction(text: &str) -> Option<Value> {
    let (size, is_negative) = unsigned(text);
    let is_signed = size.len() < text.len();
    let (whole, rest) = size.split_once('.')?;
    let (decimals, exponent) = rest.split_once(['e', 'E']).unwrap_or((rest, "+0"));
    let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let size: f64 = match size {
        ".inf" | ".Inf" | ".INF" => f64::INFINITY,
        ".nan" | ".NaN" | ".NAN" if !is_signed => f64::NAN,
        _ if !is_digits(decimals, 10) || !exponent.starts_with(['+', '-']) => return None,
        _ if exponent.contains('_') => return None,
        _ if !starts_with_digit(if whole.is_empty() && !is_signed { rest } else { whole }) => {
            return None;
        }
        _ if whole.contains(':') && decimals == rest => {
            base_60(whole)? + format!("0.{decimals}").replace('_', "").parse::<f64>().ok()?
        }
        _ => size.replace('_', "").parse().ok()?,
    };
    Some(float(if is_negative { -size } else { size }))
}

struct Digits<'a>(&'a str);

impl Digits<'_> {
    fn number(&mut self, fewest: usize, most: usize) -> Option<i32> {
        let length = self.0.bytes().take(most).take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        digits.parse().ok().filter(|_| length >= fewest)
    }

    fn after(&mut self, mark: char, fewest: usize) -> Option<i32> {
        self.0 = self.0.strip_prefix(mark)?;
        self.number(fewest, 2)
    }

    /// The time of day and the zone as Python's `isoformat` gives them, and whether they exist.
    fn time(&mut self) -> Option<(String, bool)> {
        let blanks = [' ', '\t'];
        let after_blanks = || Some(self.0.strip_prefix(blanks)?.trim_start_matches(blanks));
        self.0 = self.0.strip_prefix(['T', 't']).or_else(after_blanks)?;
        let (hour, minute, second) = (self.number(1, 2)?, self.after(':', 2)?, self.after(':', 2)?);
        let mut time = format!("T{hour:02}:{minute:02}:{second:02}");
        if let Some(rest) = self.0.strip_prefix('.') {
            self.0 = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            let micros = format!(".{:0<6.6}", &rest[..rest.len() - self.0.len()]);
            time += if micros == ".000000" { "" } else { &micros };
        }
        let mut exists = hour < 24 && minute < 60 && second < 60;
        match self.0.trim_start_matches(blanks) {
            "" => {}
            "Z" => time += "+00:00",
            zone => {
                self.0 = zone.strip_prefix(['+', '-'])?;
                let hours = self.number(1, 2)?;
                let minutes = hours * 60 + if self.0.is_empty() { 0 } else { self.after(':', 2)? };
                self.0.is_empty().then_some(())?;
                let sign = if zone.starts_with('-') && minutes > 0 { '-' } else { '+' };
                time += &format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60);
                exists &= minutes < 24 * 60;
            }
        }
        Some((time, exists))
    }
}

fn timestamp(text: &str) -> Result<Option<Value>, Fault> {
    let read = || {
        let mut digits = Digits(text);
        let (year, month, day) =
            (digits.number(4, 4)?, digits.after('-', 1)?, digits.after('-', 1)?);
        let (time, exists) = match digits.0 {
            "" => (text.len() == 10).then(|| (String::new(), true))?,
            _ => digits.time()?,
        };
        let days = match month {
            2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
            2 => 28,
            4 | 6 | 9 | 11 => 30,
            1..=12 => 31,
            _ => 0,
        };
        let exists = exists && year > 0 && (1..=days).contains(&day);
        Some((format!("{year:04}-{month:02}-{day:02}{time}"), exists))
    };
    match read() {
        Some((_, false)) => Err(Fault::new(
            format!("{text} is read as a date, but no such date exists"),
            "quote it",
        )),
        found => Ok(found.map(|(text, _)| text.into())),
    }
}
