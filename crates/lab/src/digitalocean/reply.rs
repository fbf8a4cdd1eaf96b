//! The shapes of the API's answers: errors and pages.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub struct Reply {
    pub status: u16,
    pub body: Option<Value>,
}

/// Either side is sent as it is; the error side only ends a handler early.
pub type Outcome = Result<Reply, Reply>;

impl Reply {
    pub fn with(status: u16, body: Value) -> Outcome {
        Ok(Self { status, body: Some(body) })
    }

    pub fn empty() -> Outcome {
        Ok(Self { status: 204, body: None })
    }

    pub fn one(key: &str, item: Option<Value>) -> Outcome {
        Self::with(200, json!({key: item.ok_or_else(Self::not_found)?}))
    }

    pub fn error(status: u16, id: &str, message: &str) -> Self {
        Self { status, body: Some(json!({"id": id, "message": message})) }
    }

    pub fn not_found() -> Self {
        Self::error(404, "not_found", "The resource you were accessing could not be found.")
    }

    pub fn invalid(message: &str) -> Self {
        Self::error(422, "unprocessable_entity", message)
    }
}

pub struct Query {
    /// The request's address without its query.
    pub address: String,
    pub pairs: BTreeMap<String, String>,
    pub largest_page: usize,
}

impl Query {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs.get(name).map(String::as_str)
    }

    pub fn page(&self, key: &str, items: Vec<Value>) -> Outcome {
        let number = |name: &str, default: usize| match self.get(name).map(str::parse) {
            None => Ok(default),
            Some(Ok(number @ 1..)) => Ok(number),
            _ => Err(Reply::error(400, "bad_request", &format!("invalid {name}"))),
        };
        let (page, size) = (number("page", 1)?, number("per_page", 20)?.min(self.largest_page));
        let (total, last) = (items.len(), items.len().div_ceil(size));
        let link = |page: usize| {
            let mut pairs = self.pairs.clone();
            pairs.insert("page".into(), page.to_string());
            reqwest::Url::parse_with_params(&self.address, pairs).ok().map(String::from)
        };
        let mut links = json!({});
        if page > 1 {
            links["pages"] = json!({"first": link(1), "prev": link(page - 1)});
        }
        if page < last {
            links["pages"]["next"] = json!(link(page + 1));
            links["pages"]["last"] = json!(link(last));
        }
        let skipped = (page - 1).saturating_mul(size);
        let items: Vec<Value> = items.into_iter().skip(skipped).take(size).collect();
        Reply::with(200, json!({key: items, "links": links, "meta": {"total": total}}))
    }
}
