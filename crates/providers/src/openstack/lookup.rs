//! From a name or an ID to the one thing that has it.

use itertools::Itertools;
use poolkeeper_model::{Failure, Invalid, invalid, names};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::server::is_uuid;
use super::session::Call;

/// The outer error is a cloud that could not be asked. The inner one says what is wrong with the name.
pub(super) type Found<T> = Result<Result<T, Invalid>, Failure>;

/// Anything that a service lists.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Named {
    pub id: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub name: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

pub(super) fn or_empty<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl Named {
    pub fn field(&self, name: &str) -> &Value {
        self.rest.get(name).unwrap_or(&Value::Null)
    }

    /// Zero where there is none.
    pub fn number(&self, name: &str) -> u64 {
        self.field(name).as_u64().unwrap_or(0)
    }
}

/// An ID outweighs a name.
pub(super) fn choose(noun: &str, wanted: &str, all: &[Named]) -> Result<Named, Invalid> {
    let by_id = all.iter().find(|named| named.id == wanted);
    let by_name: Vec<&Named> = all.iter().filter(|named| named.name == wanted).collect();
    match (by_id, &by_name[..]) {
        (Some(only), _) | (None, &[only]) => Ok(only.clone()),
        (None, []) => {
            Err(unknown("the project", noun, wanted, all.iter().map(|named| named.name.as_str())))
        }
        (None, several) => {
            let ids: Vec<&str> = several.iter().map(|named| named.id.as_str()).collect();
            Err(invalid!(
                "{} are named {wanted:?} ({}); give the ID of one",
                names::count(ids.len(), noun),
                names::some_of(&ids, 4)
            ))
        }
    }
}

pub(super) fn unknown<'a>(
    owner: &str,
    noun: &str,
    wanted: &str,
    known: impl Iterator<Item = &'a str>,
) -> Invalid {
    let known = known.filter(|name| !name.is_empty()).sorted().dedup().collect_vec();
    let advice = if known.is_empty() { ", so make it first" } else { "" };
    invalid!("{owner} has no {noun} {wanted:?}; {}{advice}", names::suggest(wanted, known))
}

/// The items of a long listing whose name or ID is `wanted`. If there are none, the whole listing,
/// so that similar names can be suggested.
pub(super) async fn search(call: Call<'_>, key: &str, wanted: &str) -> Result<Vec<Named>, Failure> {
    let filter = if is_uuid(wanted) { "id" } else { "name" };
    // Glance reads a colon as the end of an operator.
    if !wanted.contains(':') {
        let mut found: Vec<Named> = call.clone().with(filter, wanted).list(key).await?;
        found.retain(|named| named.id == wanted || named.name == wanted);
        if !found.is_empty() {
            return Ok(found);
        }
    }
    call.list(key).await
}
