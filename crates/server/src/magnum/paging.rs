//! Filtering, sorting and paging a collection as Magnum does.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Refusal;
use crate::call::Call;

/// Magnum's default.
const LARGEST_PAGE: usize = 1000;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Query {
    limit: Option<usize>,
    /// The UUID of the last item of the page before.
    marker: Option<String>,
    sort_key: Option<String>,
    sort_dir: Option<Direction>,
    role: Option<String>,
}

#[derive(Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Asc,
    Desc,
}

fn sortable(value: &Value) -> (Option<bool>, Option<u64>, Option<String>) {
    (value.as_bool(), value.as_u64(), value.as_str().map(str::to_owned))
}

pub(super) fn page(call: &Call, name: &str, mut items: Vec<Value>) -> Result<Value, Refusal> {
    let query: Query = call.query()?;
    let limit = query.limit.unwrap_or(LARGEST_PAGE).min(LARGEST_PAGE);
    if limit == 0 {
        return Err(Refusal::invalid("Limit must be positive."));
    }
    // Magnum's `id` counts up as things are made.
    let key = query.sort_key.as_deref().filter(|key| *key != "id").unwrap_or("created_at");
    if items.first().is_some_and(|item| item.get(key).is_none()) {
        return Err(Refusal::invalid(format!("The sort_key {key:?} is not a field of {name}.")));
    }
    items.sort_by_key(|item| (sortable(&item[key]), sortable(&item["name"])));
    if query.sort_dir == Some(Direction::Desc) {
        items.reverse();
    }
    if let Some(marker) = &query.marker {
        let missing = || Refusal::not_found(format!("The marker {marker} could not be found."));
        let at = items.iter().position(|item| item["uuid"] == *marker).ok_or_else(missing)?;
        items.drain(..=at);
    }
    items.retain(|item| query.role.as_ref().is_none_or(|role| item["role"] == *role));

    let mut page = json!({});
    if items.len() > limit {
        items.truncate(limit);
        let marker = items.last().and_then(|item| item["uuid"].as_str()).map(str::to_owned);
        let rest = serde_urlencoded::to_string(Query { marker, ..query }).unwrap_or_default();
        page["next"] = format!("{}{}?{rest}", call.origin(), call.head.uri.path()).into();
    }
    page[name] = items.into();
    Ok(page)
}
