//! The requests: who may ask, how often, and what each does.

use std::time::{Duration, Instant};

use axum::Json;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use reqwest::Url;
use serde_json::{Value, json};

use super::account::{Account, Action, Droplet};
use super::offer::{self, find, holds, text};
use super::reply::{Outcome, Query, Reply};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const KEY_LISTINGS_PER_MINUTE: usize = 10;

pub fn serve(
    account: &mut Account,
    origin: &str,
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    body: &[u8],
) -> Response {
    let asked = format!("{method} {uri}").replace("%3A", ":");
    account.requests.push((Instant::now(), asked.clone()));
    let token = format!("Bearer {}", account.settings.token);
    let mut limits = HeaderMap::new();
    let outcome = if headers.get("authorization").is_none_or(|given| *given != token) {
        Err(Reply::error(401, "Unauthorized", "Unable to authenticate you"))
    } else if !admit(account, uri.path() == "/v2/account/keys", &mut limits) {
        Err(Reply::error(429, "too_many_requests", "API rate limit exceeded."))
    } else if account.settings.forbidden.iter().any(|start| asked.starts_with(start)) {
        Err(Reply::error(403, "Forbidden", "You are not authorized to perform this operation"))
    } else {
        let url = Url::parse(&format!("{origin}{uri}"));
        let query = Query {
            address: format!("{origin}{}", uri.path()),
            pairs: url.map(|url| url.query_pairs().into_owned().collect()).unwrap_or_default(),
            largest_page: account.settings.largest_page,
        };
        let path = uri.path().replace("%3A", ":");
        let path: Vec<&str> = path.split('/').skip(1).collect();
        let body = serde_json::from_slice(body).unwrap_or_default();
        route(account, method.as_str(), &path, &query, &body)
    };
    let (Ok(reply) | Err(reply)) = outcome;
    let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    match reply.body {
        Some(body) => (status, limits, Json(body)).into_response(),
        None => (status, limits).into_response(),
    }
}

/// Counts a request unless a limit is used up, and writes the headers that say what is left.
fn admit(account: &mut Account, lists_keys: bool, headers: &mut HeaderMap) -> bool {
    let Account { counted, settings, .. } = account;
    counted.retain(|(at, _)| at.elapsed() < HOUR);
    let burst = |only_keys: bool, limit: usize| {
        let recent =
            counted.iter().filter(|(at, keys)| at.elapsed() < MINUTE && (*keys || !only_keys));
        let times: Vec<Instant> = recent.map(|(at, _)| *at).collect();
        let oldest = times.first().map(Instant::elapsed).unwrap_or_default();
        (times.len() >= limit).then(|| MINUTE.saturating_sub(oldest).as_secs() + 1)
    };
    let wait = burst(false, settings.requests_per_minute)
        .or(burst(true, KEY_LISTINGS_PER_MINUTE).filter(|_| lists_keys));
    let admitted = wait.is_none() && counted.len() < settings.requests_per_hour;
    counted.extend(admitted.then(|| (Instant::now(), lists_keys)));
    let left = if admitted { settings.requests_per_hour - counted.len() } else { 0 };
    let oldest = counted.first().map(|(at, _)| at.elapsed()).unwrap_or_default();
    let reset = jiff::Timestamp::now() + HOUR.saturating_sub(oldest);
    headers.insert("ratelimit-limit", settings.requests_per_hour.into());
    headers.insert("ratelimit-remaining", left.into());
    headers.insert("ratelimit-reset", reset.as_second().into());
    if let Some(seconds) = wait {
        headers.insert("retry-after", HeaderValue::from(seconds));
    }
    admitted
}

fn route(
    account: &mut Account,
    method: &str,
    path: &[&str],
    query: &Query,
    body: &Value,
) -> Outcome {
    let unrouted = || Reply::error(404, "not_found", "Your request could not be routed.");
    match (method, path.strip_prefix(&["v2"]).ok_or_else(unrouted)?) {
        ("GET", ["account"]) => Reply::with(
            200,
            json!({"account": {
                "droplet_limit": account.settings.droplet_limit, "floating_ip_limit": 3,
                "email": "ops@example.com", "email_verified": true, "uuid": "b6fr89dbf6d9156cace5f3c7",
                "status": "active", "status_message": "", "team": {"uuid": "5df3e300", "name": "Lab"},
            }}),
        ),
        ("GET", ["account", "keys"]) => query.page("ssh_keys", offer::keys()),
        ("GET", ["account", "keys", key]) => {
            Reply::one("ssh_key", find(offer::keys(), &["id", "fingerprint"], key))
        }
        ("GET", ["sizes"]) => query.page("sizes", offer::sizes()),
        ("GET", ["regions"]) => query.page("regions", offer::regions()),
        ("GET", ["vpcs"]) => query.page("vpcs", offer::vpcs()),
        ("GET", ["vpcs", id]) => Reply::one("vpc", find(offer::vpcs(), &["id"], id)),
        ("GET", ["images"]) => {
            let mut images = offer::images();
            images.retain(|image| match (query.get("private"), query.get("type")) {
                (Some("true"), _) => image["public"] == false,
                (_, Some(kind)) => kind == "distribution" && image["public"] == true,
                _ => true,
            });
            query.page("images", images)
        }
        ("GET", ["images", name]) => {
            Reply::one("image", find(offer::images(), &["id", "slug"], name))
        }
        ("GET", ["actions", id]) | ("GET", ["droplets", _, "actions", id]) => {
            let action = account.actions.iter().find(|action| action.id.to_string() == *id);
            Reply::one("action", action.map(Action::json))
        }
        ("GET", ["droplets"]) => list_droplets(account, query),
        ("POST", ["droplets"]) => create_droplets(account, query, body),
        ("GET", ["droplets", id]) => Reply::one("droplet", Some(droplet(account, id)?.json())),
        ("DELETE", ["droplets", id]) => {
            idle_droplet(account, id)?.deleted.get_or_insert_with(Instant::now);
            Reply::empty()
        }
        ("GET", ["droplets", id, "actions"]) => {
            let id = droplet(account, id)?.id;
            let own = account.actions.iter().rev().filter(|action| action.droplet == id);
            query.page("actions", own.map(Action::json).collect())
        }
        ("POST", ["droplets", id, "actions"]) => act(account, id, body),
        ("GET", ["tags"]) => {
            query.page("tags", account.tags.iter().map(|name| tag(account, name)).collect())
        }
        ("POST", ["tags"]) => {
            let name = tag_name(&body["name"])?;
            account.tags.insert(name.clone());
            Reply::with(201, json!({"tag": tag(account, &name)}))
        }
        (_, ["tags", name, ..]) if !account.tags.contains(*name) => Err(Reply::not_found()),
        ("GET", ["tags", name]) => Reply::one("tag", Some(tag(account, name))),
        ("DELETE", ["tags", name]) => {
            account.tags.remove(*name);
            for droplet in account.droplets.values_mut() {
                droplet.tags.retain(|tag| tag != name);
            }
            Reply::empty()
        }
        ("POST" | "DELETE", ["tags", name, "resources"]) => {
            let resources = body["resources"].as_array();
            for resource in resources.ok_or_else(|| Reply::invalid("resources is required"))? {
                let id = resource["resource_id"].as_str().unwrap_or_default();
                let tags = &mut droplet(account, id)?.tags;
                tags.retain(|tag| tag != name);
                tags.extend((method == "POST").then(|| (*name).to_owned()));
            }
            Reply::empty()
        }
        _ => Err(unrouted()),
    }
}

fn droplet<'a>(account: &'a mut Account, id: &str) -> Result<&'a mut Droplet, Reply> {
    id.parse().ok().and_then(|id| account.droplets.get_mut(&id)).ok_or_else(Reply::not_found)
}

fn idle_droplet<'a>(account: &'a mut Account, id: &str) -> Result<&'a mut Droplet, Reply> {
    let idle = Some(droplet(account, id)?).filter(|droplet| !droplet.is_locked());
    idle.ok_or_else(|| Reply::invalid("Droplet already has a pending event."))
}

/// The specification does not say whether a query by tag has GPU droplets, so here it has not.
fn list_droplets(account: &Account, query: &Query) -> Outcome {
    let (tag, name) = (query.get("tag_name"), query.get("name"));
    if tag.is_some() && (name.is_some() || query.get("type").is_some()) {
        return Err(Reply::error(400, "bad_request", "tag_name cannot be combined with that"));
    }
    let listed = account.droplets.values().filter(|droplet| {
        droplet.is_gpu() == (query.get("type") == Some("gpus"))
            && tag.is_none_or(|tag| droplet.tags.iter().any(|own| own == tag))
            && name.is_none_or(|name| droplet.name.eq_ignore_ascii_case(name))
            && droplet.born.elapsed() >= account.settings.listing_lag
    });
    query.page("droplets", listed.map(Droplet::json).collect())
}

fn create_droplets(account: &mut Account, query: &Query, body: &Value) -> Outcome {
    let model = read_order(body)?;
    let several = body["names"].as_array();
    let names = several.cloned().unwrap_or_else(|| vec![body["name"].clone()]);
    let is_host_name = |name: &&str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    let names: Option<Vec<&str>> =
        names.iter().map(|name| name.as_str().filter(is_host_name)).collect();
    let names =
        names.ok_or_else(|| Reply::invalid("Only valid hostname characters are allowed."))?;
    if !(1..=10).contains(&names.len()) {
        return Err(Reply::invalid("You may create from 1 to 10 droplets at a time."));
    } else if account.droplets.len() + names.len() > account.settings.droplet_limit {
        let message = "creating this/these droplet(s) will exceed your droplet limit";
        return Err(Reply::invalid(message));
    }
    let (mut droplets, mut actions) = (Vec::new(), Vec::new());
    for name in names {
        let failing = &mut account.settings.failing_boots;
        let fails = std::mem::replace(failing, failing.saturating_sub(1)) > 0;
        droplets.push(account.add(Droplet { name: name.into(), fails, ..model.clone() }).json());
        let id = account.actions.last().map(|action| action.id).unwrap_or_default();
        let href = query.address.replace("/droplets", &format!("/actions/{id}"));
        actions.push(json!({"id": id, "rel": "create", "href": href}));
    }
    let (key, made) = match several {
        Some(_) => ("droplets", json!(droplets)),
        None => ("droplet", droplets.remove(0)),
    };
    Reply::with(202, json!({key: made, "links": {"actions": actions}}))
}

/// A droplet, without a name yet, as a create request describes it.
fn read_order(body: &Value) -> Result<Droplet, Reply> {
    let choose = |items, fields: &[&str], wanted: &Value, what: &str| {
        let invalid =
            || Reply::invalid(&format!("You specified an invalid {what} for Droplet creation."));
        find(items, fields, &text(wanted)).ok_or_else(invalid)
    };
    let region = body["region"].as_str().unwrap_or(offer::REGION);
    choose(offer::regions(), &["slug"], &json!(region), "region")?;
    let size = choose(offer::sizes(), &["slug"], &body["size"], "size")?;
    let image = choose(offer::images(), &["id", "slug"], &body["image"], "image")?;
    let vpc = match body["vpc_uuid"].as_str().filter(|id| !id.is_empty()) {
        Some(id) => choose(offer::vpcs(), &["id"], &json!(id), "VPC")?,
        None => choose(offer::vpcs(), &["name"], &json!(format!("default-{region}")), "region")?,
    };
    let user_data = body["user_data"].as_str().map(str::to_owned);
    let rules = [
        (holds(&size["regions"], region), "Size is not available in this region."),
        (
            holds(&image["regions"], region),
            "The image you selected is not available in the selected region.",
        ),
        (
            image["min_disk_size"].as_u64() <= size["disk"].as_u64(),
            "Cannot create a droplet with a smaller disk than the image.",
        ),
        (vpc["region"] == region, "The VPC is not in the region of the Droplet."),
        (user_data.as_ref().is_none_or(|data| data.len() <= 64 << 10), "User data is too large."),
    ];
    if let Some((_, message)) = rules.iter().find(|(kept, _)| !kept) {
        return Err(Reply::invalid(message));
    }
    let each = |field: &str| body[field].as_array().into_iter().flatten();
    let key = |wanted| {
        let key = choose(offer::keys(), &["id", "fingerprint"], wanted, "SSH key")?;
        Ok(key["id"].as_u64().unwrap_or_default())
    };
    let mut droplet = Droplet {
        image: text(if image["slug"].is_null() { &image["id"] } else { &image["slug"] }),
        region: region.into(),
        vpc: text(&vpc["id"]),
        ssh_keys: each("ssh_keys").map(key).collect::<Result<_, Reply>>()?,
        tags: each("tags").map(tag_name).collect::<Result<_, _>>()?,
        user_data,
        has_public_address: body["public_networking"] != false,
        status: "new",
        ..Droplet::active("", &text(&size["slug"]))
    };
    let wanted = ["backups", "ipv6", "monitoring"].into_iter().filter(|name| body[name] == true);
    droplet.features.extend(wanted.map(str::to_owned));
    Ok(droplet)
}

fn act(account: &mut Account, id: &str, body: &Value) -> Outcome {
    let droplet = idle_droplet(account, id)?;
    let kind = text(&body["type"]);
    match (kind.as_str(), body["name"].as_str()) {
        ("power_off" | "shutdown", _) => droplet.status = "off",
        ("power_on" | "reboot" | "power_cycle", _) => droplet.status = "active",
        ("rename", Some(name)) => droplet.name = name.into(),
        _ => return Err(Reply::invalid("The specified action type is not available.")),
    }
    let (id, region) = (droplet.id, droplet.region.clone());
    Reply::with(201, json!({"action": account.record(&kind, id, &region, "completed")}))
}

fn tag_name(name: &Value) -> Result<String, Reply> {
    let valid = name.as_str().filter(|name| {
        (1..=255).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-:".contains(c))
    });
    let rule = "tag name may contain only letters, numbers, colons, dashes, and underscores";
    valid.map(str::to_owned).ok_or_else(|| Reply::invalid(rule))
}

fn tag(account: &Account, name: &str) -> Value {
    let has_it = |droplet: &&Droplet| droplet.tags.iter().any(|tag| tag == name);
    let count = account.droplets.values().filter(has_it).count();
    json!({"name": name, "resources": {"count": count, "droplets": {"count": count}}})
}
