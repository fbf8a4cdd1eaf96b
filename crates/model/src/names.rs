//! Kubernetes' rules for names and labels, and help with near misses.

use crate::{Invalid, invalid};

/// Leaves room for `-NNNNN` in a node name, which must also fit a label value.
pub const MAX_POOL_NAME: usize = 57;
/// Where a name pattern puts the number, which has two digits or more.
pub const NUMBER: &str = "{nn}";

fn is_dns_label(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || c == '-')
}

pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

fn is_label_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

/// The closest thing to `text` that is a valid pool name.
pub fn to_pool_name(text: &str) -> Option<String> {
    let lower = text.to_ascii_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-");
    name.truncate(MAX_POOL_NAME);
    let name = name.trim_end_matches('-');
    (!name.is_empty()).then(|| name.to_owned())
}

pub fn check_pool_name(name: &str) -> Result<(), Invalid> {
    if is_dns_label(name) && name.len() <= MAX_POOL_NAME {
        return Ok(());
    }
    let attempt = to_pool_name(name).map(|name| format!("; try {name:?}")).unwrap_or_default();
    Err(invalid!(
        "{name:?} is not a valid pool name: use up to {MAX_POOL_NAME} lower-case letters, digits \
         and inner hyphens{attempt}"
    ))
}

pub fn check_label_key(key: &str) -> Result<(), Invalid> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_label_word(name),
        None => is_label_word(key),
    };
    valid.then_some(()).ok_or_else(|| {
        invalid!(
            "{key:?} is not a valid key: use up to 63 letters, digits and inner '-', '_' or '.', \
             after an optional prefix such as example.com/"
        )
    })
}

pub fn check_label_value(value: &str) -> Result<(), Invalid> {
    (value.is_empty() || is_label_word(value)).then_some(()).ok_or_else(|| {
        invalid!(
            "{value:?} is not a valid value: use up to 63 letters, digits and inner '-', '_' or '.'"
        )
    })
}

pub fn check_label(key: &str, value: &str) -> Result<(), Invalid> {
    check_label_key(key).and(check_label_value(value))
}

/// A flavor's name as a label value: clouds allow spaces and slashes, labels do not.
pub fn to_label_value(text: &str) -> String {
    let kept = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    let value: String = text.chars().map(kept).take(63).collect();
    value.trim_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()
}

pub fn node_name(pattern: &str, number: u32) -> String {
    pattern.replace(NUMBER, &format!("{number:02}"))
}

pub fn check_name_pattern(pattern: &str) -> Result<(), Invalid> {
    let longest = node_name(pattern, 99_999);
    if pattern.matches(NUMBER).count() == 1 && longest.len() <= 63 && is_dns_name(&longest) {
        return Ok(());
    }
    Err(invalid!(
        "{pattern:?} is not a valid name pattern: write a lower-case host name of up to 62 \
         characters with {NUMBER} once in it, such as \"prod-web-{NUMBER}\""
    ))
}

/// Orders `web-9` before `web-10`.
pub fn natural_key(name: &str) -> (&str, usize, &str) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name.len(), name)
}

/// The known word that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        .filter_map(|candidate| {
            let lower = candidate.to_lowercase();
            let distance = strsim::damerau_levenshtein(&word, &lower);
            let related = word.len() >= 3 && lower.starts_with(&word);
            (related || distance <= (word.len() / 3).max(1)).then_some((distance, candidate))
        })
        .min()
        .map(|(_, candidate)| candidate)
}

/// What to say after an unknown word: the likely one, or else the choices.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(word, known.iter().copied()) {
        Some(likely) => format!("did you mean {likely:?}?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => format!("choose from {}", known.join(", ")),
    }
}

/// Lists the first few items and counts the rest.
pub fn some_of(items: &[impl AsRef<str>], most: usize) -> String {
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(most) {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

/// "1 pod", "2 pods".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The word as a shell needs it, for commands that are shown to be copied.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,@%+".contains(c);
    match !word.is_empty() && word.chars().all(plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// Controllers differ in whether they write the region before the ID, and in its case.
pub fn same_provider_id(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|id| id.rsplit('/').next().unwrap_or_default());
    one.eq_ignore_ascii_case(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_pool_name_comes_with_a_good_one() {
        assert_eq!(check_pool_name("gpu-workers"), Ok(()));
        assert!(check_pool_name("GPU_Workers!").unwrap_err().0.ends_with("try \"gpu-workers\""));
        for name in ["", "-a", "a.b", "é", &"a".repeat(58)] {
            assert!(check_pool_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn labels_follow_kubernetes() {
        assert_eq!(check_label_key("example.com/Tier_1"), Ok(()));
        for key in ["", "/a", "a/", "a/b/c", "Example.com/a", "a b", "$(reboot)"] {
            assert!(check_label_key(key).is_err(), "{key}");
        }
        assert_eq!(check_label_value(""), Ok(()));
        assert!(check_label_value("{{ x }}").is_err());
        assert_eq!(to_label_value("m1 large/ssd!"), "m1-large-ssd");
    }

    #[test]
    fn numbers_grow_past_two_digits_and_sort_by_value() {
        let mut names = [100, 9, 11].map(|number| node_name("web-{nn}", number));
        names.sort_by(|a, b| natural_key(a).cmp(&natural_key(b)));
        assert_eq!(names, ["web-09", "web-11", "web-100"]);
        assert!(check_name_pattern("web").is_err());
    }

    #[test]
    fn suggests_near_words_only() {
        assert_eq!(suggest("sise", ["size", "role"]), "did you mean \"size\"?");
        assert_eq!(suggest("min", ["minSize", "role"]), "did you mean \"minSize\"?");
        assert_eq!(suggest("colour", ["size", "role"]), "choose from size, role");
    }
}
