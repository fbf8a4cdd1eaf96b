//! What OpenStack's error answers mean.

use poolkeeper_exec::Redactor;
use poolkeeper_model::Failure;
use reqwest::StatusCode;
use serde_json::Value;

use super::service::Service;
use crate::http::Answer;

const LONGEST_REASON: usize = 400;
pub(super) const QUOTA_ADVICE: &str = "free some of the quota, or have it raised";

/// The service's own words. Each wraps them in a key of its own: `badRequest`, `NeutronError`.
pub(super) fn reason(answer: &Answer, secrets: &Redactor) -> String {
    let body: Value = serde_json::from_str(&answer.body).unwrap_or_default();
    let wrapped = body.as_object().into_iter().flat_map(|fields| fields.values());
    let message = wrapped.chain([&body]).find_map(|part| part["message"].as_str());
    message.map_or_else(|| "it gave no reason".into(), |text| tidy(&secrets.redact(text)))
}

/// One line of bounded length, with no full stop.
pub(super) fn tidy(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    line.chars().take(LONGEST_REASON).collect::<String>().trim_end_matches('.').to_owned()
}

pub(super) fn is_about_quota(reason: &str) -> bool {
    let reason = reason.to_ascii_lowercase();
    ["quota", "maximum number of", "limitexceeded"].iter().any(|words| reason.contains(words))
}

pub(super) fn refusal(service: Service, answer: &Answer, secrets: &Redactor) -> Failure {
    let (reason, asked, status) = (reason(answer, secrets), &answer.asked, answer.status);
    match status {
        StatusCode::FORBIDDEN | StatusCode::CONFLICT | StatusCode::PAYLOAD_TOO_LARGE
            if is_about_quota(&reason) =>
        {
            Failure::out_of_quota(format!("{service} says: {reason}; {QUOTA_ADVICE}"))
        }
        StatusCode::CONFLICT => Failure::blocked(format!("{service} says: {reason}")),
        StatusCode::BAD_REQUEST => Failure::refused(format!("{service} says: {reason}")),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Failure::refused(format!(
            "{service} does not allow {asked} ({reason}); check the user's roles in the project, \
             and an application credential's access rules"
        )),
        _ => Failure::refused(format!("{service} answered {status} to {asked} ({reason})")),
    }
}
