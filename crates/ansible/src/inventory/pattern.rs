//! Host patterns: `web[01:20]`, `db:2222`, `[2001:db8::1]:22`.

use std::net::Ipv6Addr;

use super::error::{Fault, quoted};

const MOST_HOSTS: i128 = 100_000;
const LONGEST_WITH_RANGES: usize = 512;
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub struct Hosts {
    pub names: Vec<String>,
    pub port: Option<u64>,
}

pub fn expand(pattern: &str) -> Result<Hosts, Fault> {
    let (address, port) = split_port(pattern);
    if !address.contains('[') {
        return Ok(Hosts { names: vec![address.into()], port });
    }
    let (parts, tail) = ranges(address).map_err(|fault| Fault {
        cause: format!("{} {}", quoted(pattern), fault.cause),
        ..fault
    })?;
    let mut names = vec![String::new()];
    for (head, range) in &parts {
        let longer = |name| (0..range.count).map(move |n| format!("{name}{head}{}", range.nth(n)));
        names = names.iter().flat_map(longer).collect();
    }
    names.iter_mut().for_each(|name| name.push_str(tail));
    Ok(Hosts { names, port })
}

pub fn covers(pattern: &str, host: &str) -> bool {
    match split_port(pattern).0 {
        address if !address.contains('[') => address == host,
        _ => expand(pattern).is_ok_and(|hosts| hosts.names.iter().any(|name| name == host)),
    }
}

pub fn is_only(pattern: &str, host: &str) -> bool {
    split_port(pattern).0 == host
}

/// Patterns for the other hosts of this one, in the same order.
pub fn without(pattern: &str, host: &str) -> Vec<String> {
    let address = split_port(pattern).0;
    let place = expand(pattern).ok().and_then(|all| all.names.iter().position(|name| name == host));
    let (Some(place), Ok((parts, _))) = (place, ranges(address)) else {
        return vec![pattern.into()];
    };
    let (mut place, mut rest) = (place as i128, address);
    let (mut before, mut after, mut fixed) = (Vec::new(), Vec::new(), String::new());
    for (number, (head, range)) in parts.iter().enumerate() {
        let each: i128 = parts[number + 1..].iter().map(|(_, range)| range.count).product();
        let index = place / each;
        place %= each;
        rest = rest[head.len()..].split_once(']').map_or("", |(_, rest)| rest);
        fixed.push_str(head);
        before.extend(range.part(0, index).map(|part| format!("{fixed}{part}{rest}")));
        after.extend(range.part(index + 1, range.count).map(|part| format!("{fixed}{part}{rest}")));
        fixed.push_str(&range.nth(index));
    }
    let with_port = |part: String| pattern.replacen(address, &part, 1);
    before.into_iter().chain(after.into_iter().rev()).map(with_port).collect()
}

struct Range {
    first: i128,
    step: i128,
    count: i128,
    /// Numbers are padded with zeros to this.
    width: usize,
    is_letters: bool,
}

impl Range {
    fn parse(bounds: &str) -> Result<Self, Fault> {
        let (begin, end, step) = match bounds.split(':').collect::<Vec<_>>()[..] {
            [begin, end] => (begin, end, "1"),
            [begin, end, step] => (begin, end, step),
            _ => {
                let cause = "has a range that is not [begin:end] or [begin:end:step]";
                return Err(Fault::plain(cause));
            }
        };
        let begin = if begin.is_empty() { "0" } else { begin };
        let width = if begin.starts_with('0') && begin.len() > 1 { begin.len() } else { 0 };
        if end.is_empty() {
            return Err(Fault::new("has a range with no end", "write it as [begin:end]"));
        } else if width > 0 && width != end.len() {
            let cause = "has a padded range whose ends differ in length";
            return Err(Fault::new(cause, "write it like [01:10]"));
        }
        let number = |text: &str| match text.trim().replace('_', "").parse::<i64>() {
            Ok(number) => Ok(i128::from(number)),
            Err(_) if text.len() > 18 => {
                Err(Fault::new("has a range with an absurd number", "narrow it"))
            }
            Err(_) => Err(Fault::plain("has a range that is not of two numbers or of two letters")),
        };
        let (first, last, is_letters) = match (LETTERS.find(begin), LETTERS.find(end)) {
            (Some(first), Some(last)) if first > last => {
                let cause = "has a range of letters that runs backwards";
                return Err(Fault::new(cause, "swap its ends"));
            }
            (Some(first), Some(last)) => (first as i128, last as i128, true),
            _ => (number(begin)?, number(end)?, false),
        };
        // Python's range(first, last + 1, step).
        let (step, span) = (number(step)?, last + 1 - first);
        let count = match step {
            0 => return Err(Fault::new("has a range with a step of 0", "use 1 or more")),
            1.. => (span + step - 1) / step,
            _ => (span + step + 1) / step,
        };
        Ok(Self { first, step, count: count.max(0), width, is_letters })
    }

    fn nth(&self, index: i128) -> String {
        let value = self.first + index * self.step;
        match self.is_letters {
            true => LETTERS.chars().skip(value as usize).take(1).collect(),
            false => format!("{value:0width$}", width = self.width),
        }
    }

    fn part(&self, from: i128, until: i128) -> Option<String> {
        match (until - from, self.step) {
            (..=0, _) => None,
            (1, _) => Some(self.nth(from)),
            (_, 1) => Some(format!("[{}:{}]", self.nth(from), self.nth(until - 1))),
            (_, step) => Some(format!("[{}:{}:{step}]", self.nth(from), self.nth(until - 1))),
        }
    }
}

/// Each range with the text before it, and the text after the last.
type Ranges<'a> = (Vec<(&'a str, Range)>, &'a str);

fn ranges(address: &str) -> Result<Ranges<'_>, Fault> {
    let (mut parts, mut rest, mut total) = (Vec::new(), address, 1);
    while let Some((head, tail)) = rest.split_once('[') {
        if address.len() > LONGEST_WITH_RANGES {
            return Err(Fault::new("is too long for a host's name", "shorten it"));
        }
        let Some((bounds, tail)) = tail.split_once(']').filter(|_| !address.contains('|')) else {
            return Err(Fault::plain("is neither a [section] nor a host with a [begin:end] range"));
        };
        let range = Range::parse(bounds)?;
        total *= range.count;
        if total > MOST_HOSTS {
            let cause = format!("stands for more than {MOST_HOSTS} hosts");
            return Err(Fault::new(cause, "narrow its range"));
        }
        parts.push((head, range));
        rest = tail;
        if total == 0 {
            break;
        }
    }
    Ok((parts, rest))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A port counts only after a valid address. Anything else is a name as it stands.
fn split_port(pattern: &str) -> (&str, Option<u64>) {
    let Some((address, port)) = pattern.rsplit_once(':').filter(|(_, port)| is_digits(port)) else {
        return (pattern, None);
    };
    let address = match address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) if is_host_name(inner) || is_ipv6(inner) => inner,
        None if is_host_name(address) => address,
        _ => return (pattern, None),
    };
    port.parse().map_or((pattern, None), |port| (address, Some(port)))
}

/// The address with a digit in place of each range whose ends are as wanted.
fn flattened(address: &str, are_ends: impl Fn(&str, &str) -> bool) -> Option<String> {
    let (mut flat, mut rest) = (String::new(), address);
    while let Some((head, tail)) = rest.split_once('[') {
        let (bounds, tail) = tail.split_once(']')?;
        match bounds.split(':').collect::<Vec<_>>()[..] {
            [begin, end] if are_ends(begin, end) => {}
            [begin, end, step] if are_ends(begin, end) && is_digits(step) => {}
            _ => return None,
        }
        flat.extend([head, "0"]);
        rest = tail;
    }
    Some(flat + rest)
}

fn is_host_name(address: &str) -> bool {
    let is_letter = |text: &str| text.len() == 1 && LETTERS.contains(text);
    let is_label = |label: &str| {
        label.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
            && !label.starts_with('-')
            && label.ends_with(char::is_alphanumeric)
    };
    flattened(address, |begin, end| {
        is_digits(begin) && is_digits(end) || is_letter(begin) && is_letter(end)
    })
    .is_some_and(|flat| flat.split('.').all(is_label))
}

pub fn is_ipv6(address: &str) -> bool {
    let is_hex = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    flattened(address, |begin, end| is_hex(begin) && is_hex(end))
        .is_some_and(|flat| flat.parse::<Ipv6Addr>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_split_around_the_host_that_leaves() {
        assert_eq!(without("w[08:12]:22", "w10"), ["w[08:09]:22", "w[11:12]:22"]);
        assert_eq!(without("w[1:9:2].x", "w3.x"), ["w1.x", "w[5:9:2].x"]);
        assert_eq!(without("r[1:3]n[a:c]", "r2nb"), ["r1n[a:c]", "r2na", "r2nc", "r3n[a:c]"]);
        assert!(without("w1:22", "w1").is_empty());
    }
}
