//! What every request passes on its way in, and every answer on its way out.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::{self, Request};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::auth::{AskedBy, Peer};
use crate::state::State;
use crate::{Refusal, magnum};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) async fn guard(
    extract::State(state): extract::State<Arc<State>>,
    extract::Extension(Peer(peer)): extract::Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let (began, method) = (Instant::now(), request.method().clone());
    let path = request.uri().path().to_owned();
    let version = magnum::is_its_path(&path).then(|| magnum::Microversion::of(request.headers()));

    let admitted = (state.requests.spend(peer))
        .and_then(|()| check_host(request.headers(), &state.hosts))
        .and_then(|host| check_origin(request.headers(), &method, &host));
    let mut response = match admitted {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };

    let (status, caller) = (response.status(), response.extensions_mut().remove::<AskedBy>());
    let refusal = response.extensions_mut().remove::<Refusal>();
    if let Some(refusal) = &refusal {
        let body =
            if version.is_some() { magnum::error_body(refusal) } else { error_body(refusal) };
        response = (status, Json(body)).into_response();
    }
    let headers = response.headers_mut();
    headers.extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    version.into_iter().for_each(|version| magnum::announce(version.ok(), headers));
    let advice = match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    headers.extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));

    state.answered.get_or_create(&[("code", status.as_u16())]).inc();
    // A page that polls, or a flood, would drown the rest.
    if (method != Method::GET || refusal.is_some()) && status != StatusCode::TOO_MANY_REQUESTS {
        tracing::info!(
            %method,
            path = &path[..path.floor_char_boundary(200)],
            status = status.as_u16(),
            caller = caller.map(|AskedBy(name)| name),
            %peer,
            millis = began.elapsed().as_millis() as u64,
            "answered a request"
        );
    }
    response
}

fn error_body(refusal: &Refusal) -> serde_json::Value {
    let mut body = refusal.details.clone();
    body["error"] = json!({"status": refusal.status.as_u16(), "message": refusal.message});
    body
}

/// Guards against DNS rebinding: an attacker's name can be made to resolve to us. An IP address
/// cannot, so any is allowed.
fn check_host(headers: &HeaderMap, allowed: &[String]) -> Result<Authority, Refusal> {
    let given =
        headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let authority = given.ok_or_else(|| Refusal::invalid("the request needs a Host header"))?;
    let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
    let mut names = allowed.iter().map(String::as_str).chain(["localhost"]);
    match host.parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host)) {
        true => Ok(authority),
        false => Err(Refusal::forbidden(format!(
            "this server does not go by the name {host:?}; if it should, start it with --allow-host"
        ))),
    }
}

/// Guards against cross-site request forgery. No cookie is ever set, so such a request has no
/// token, and this is a second line of defence.
fn check_origin(headers: &HeaderMap, method: &Method, host: &Authority) -> Result<(), Refusal> {
    let is_own = |origin: &HeaderValue| {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        authority.is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host.as_str()))
    };
    let site = headers.get("sec-fetch-site").filter(|_| !method.is_safe());
    let is_same_origin = site.is_none_or(|site| site == "same-origin");
    match headers.get(header::ORIGIN).is_none_or(is_own) && is_same_origin {
        true => Ok(()),
        false => Err(Refusal::forbidden("requests from the pages of other sites are not taken")),
    }
}
