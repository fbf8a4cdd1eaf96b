//! clouds.yaml, secure.yaml and clouds-public.yaml. No error quotes them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use poolkeeper_model::Failure;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

/// The keys that are read as text, besides those with one of the [`ENDINGS`].
const KEYS: &str = "auth_type auth_plugin auth_url username user_name password token auth_token \
    cacert cert key verify insecure profile cloud default_domain name";
const ENDINGS: [&str; 5] = ["_id", "_name", "_secret", "_endpoint", "_endpoint_override"];

#[derive(Default, Deserialize)]
pub(super) struct CloudsFile {
    #[serde(alias = "public-clouds")]
    clouds: Option<BTreeMap<String, Option<Entry>>>,
}

/// One cloud's settings, with those under `auth` among the rest.
#[derive(Clone, Default)]
pub(super) struct Entry {
    /// As they were written: a password of 007 is not the number 7.
    pub values: BTreeMap<String, String>,
    /// Each has a `name`, and may override other values.
    pub regions: Vec<Entry>,
}

impl CloudsFile {
    pub fn read(path: &Path) -> Result<BTreeMap<String, Entry>, Failure> {
        let text = poolkeeper_exec::read_text(path).map_err(|cause| {
            Failure::refused(format!("cannot read {}: {cause}", path.display()))
        })?;
        // A pasted no-break space would silently become part of a key or of a password.
        if let Some(index) = text.lines().position(has_no_break_space_as_syntax) {
            return Err(Failure::refused(format!(
                "{}, line {}: this has a no-break space; type an ordinary one",
                path.display(),
                index + 1
            )));
        }
        let options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            leading_zero_numbers_as_strings: true,
            strict_booleans: true,
        };
        let mut documents: Vec<Self> =
            serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| {
                let place = error.location().map(|at| format!(", line {}", at.line()));
                let is_excessive = matches!(error.without_snippet(), serde_saphyr::Error::Budget { .. })
                    || error.without_snippet().to_string().contains("recursion limit");
                let cause = match is_excessive {
                    true => "this is far larger or deeper than a clouds.yaml; keep only the clouds",
                    false => "this is not YAML in the form of a clouds.yaml; check the indentation \
                              here and just above, and put a value with special characters in quotes",
                };
                Failure::refused(format!("{}{}: {cause}", path.display(), place.unwrap_or_default()))
            })?;
        if documents.len() > 1 {
            return Err(Failure::refused(format!(
                "{} has several documents; put all clouds under one `clouds:`",
                path.display()
            )));
        }
        let clouds = documents.pop().and_then(|file| file.clouds).unwrap_or_default();
        Ok(clouds.into_iter().map(|(name, entry)| (name, entry.unwrap_or_default())).collect())
    }
}

fn has_no_break_space_as_syntax(line: &str) -> bool {
    line.split_once('\u{a0}').is_some_and(|(before, _)| {
        before.trim().is_empty() || (before.ends_with(':') && !before.contains(['#', '"', '\'']))
    })
}

impl Entry {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The value of the first of these keys that has one.
    pub fn any(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.get(key))
    }

    pub fn overlay(&mut self, other: Entry) {
        self.values.extend(other.values);
        if !other.regions.is_empty() {
            self.regions = other.regions;
        }
    }

    fn named(name: impl ToString) -> Self {
        Self { values: [("name".to_owned(), name.to_string())].into(), regions: Vec::new() }
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(EntryVisitor)
    }
}

struct EntryVisitor;

impl<'de> Visitor<'de> for EntryVisitor {
    type Value = Entry;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("settings, or a region's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Entry, E> {
        Ok(Entry::named(name))
    }

    fn visit_u64<E>(self, name: u64) -> Result<Entry, E> {
        Ok(Entry::named(name))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entry, A::Error> {
        let (mut entry, mut nested) = (Entry::default(), Entry::default());
        while let Some(key) = map.next_key::<String>()? {
            let key = key.replace('-', "_");
            let mut value = None;
            match key.as_str() {
                "auth" | "values" => {
                    nested.overlay(map.next_value::<Option<_>>()?.unwrap_or_default())
                }
                "regions" => entry.regions = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "region_name" | "interface" | "endpoint_type" => value = words(map.next_value()?),
                key if is_text(key) => value = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
            entry.values.extend(value.map(|value| (key, value)));
        }
        entry.overlay(nested);
        Ok(entry)
    }
}

fn is_text(key: &str) -> bool {
    KEYS.split(' ').any(|known| known == key) || ENDINGS.iter().any(|end| key.ends_with(end))
}

/// A word or a list of words, as text with commas.
fn words(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(number) => Some(number.to_string()),
        Value::Array(all) => Some(all.into_iter().filter_map(words).collect::<Vec<_>>().join(",")),
        _ => None,
    }
}
