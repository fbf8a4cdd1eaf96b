//! What the program says with `-json`: a line for each event.

use std::collections::BTreeSet;

use itertools::Itertools;
use poolkeeper_exec::Redactor;
use poolkeeper_model::FailureKind;
use serde_json::Value;

use super::address;

const LONGEST_ERROR: usize = 600;

#[derive(Debug, Default)]
pub(super) struct Log {
    pub errors: Vec<Diagnostic>,
    /// The addresses whose create was begun.
    pub creating: BTreeSet<String>,
    pub created: BTreeSet<String>,
    pub deleted: BTreeSet<String>,
    /// What is being done, and to which address, oldest first.
    pub steps: Vec<(String, String)>,
}

/// An error. Only its own words are kept: its snippet of code comes with the values of variables.
#[derive(Clone, Debug, Default)]
pub(super) struct Diagnostic {
    pub summary: String,
    pub detail: String,
    pub address: Option<String>,
    /// As `file:line`.
    pub place: Option<String>,
}

impl Log {
    /// Lines that are no events, or are only half written, are passed over.
    pub fn parse(bytes: &[u8], redactor: &Redactor) -> Self {
        let mut log = Self::default();
        let text = String::from_utf8_lossy(bytes);
        for event in text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let text = |pointer: &str| event.pointer(pointer).and_then(Value::as_str);
            let address = text("/hook/resource/addr").unwrap_or_default().to_owned();
            match (text("/type").unwrap_or_default(), text("/hook/action").unwrap_or_default()) {
                ("apply_start", "create") => {
                    log.steps.push(("creating".into(), address.clone()));
                    log.creating.insert(address);
                }
                ("apply_start", "delete") => log.steps.push(("destroying".into(), address)),
                ("apply_start", "update") => log.steps.push(("changing".into(), address)),
                ("apply_complete", "create") => _ = log.created.insert(address),
                ("apply_complete", "delete") => _ = log.deleted.insert(address),
                ("diagnostic", _) if text("/diagnostic/severity") == Some("error") => {
                    let words = |pointer| redactor.redact(text(pointer).unwrap_or_default());
                    let line = &event["diagnostic"]["range"]["start"]["line"];
                    log.errors.push(Diagnostic {
                        summary: words("/diagnostic/summary"),
                        detail: words("/diagnostic/detail"),
                        address: text("/diagnostic/address").map(String::from),
                        place: text("/diagnostic/range/filename")
                            .map(|file| format!("{file}:{line}")),
                    });
                }
                _ => {}
            }
        }
        log
    }

    /// The apply was turned away before it could touch the state.
    pub fn never_began(&self) -> bool {
        let prevented_start = |error: &Diagnostic| error.is_lock() || error.is_stale_plan();
        self.steps.is_empty() && self.errors.iter().any(prevented_start)
    }
}

impl Diagnostic {
    /// The providers' errors are free text, so these are found by whole words.
    pub fn says(&self, phrases: &[&str]) -> bool {
        let text = format!(" {} {} ", self.summary, self.detail).to_lowercase();
        let text = text.replace(|c: char| !c.is_alphanumeric(), " ");
        phrases.iter().any(|phrase| text.contains(&format!(" {phrase} ")))
    }

    /// It arose at this key, or it is a failed condition, which has no address, and quotes the key.
    pub fn concerns(&self, key: &str) -> bool {
        match &self.address {
            Some(address) => address::is_keyed(address, key),
            None => self.summary.contains("condition") && self.detail.contains(&format!("{key:?}")),
        }
    }

    pub fn is_lock(&self) -> bool {
        self.says(&["acquiring the state lock"])
    }

    fn is_stale_plan(&self) -> bool {
        self.says(&["saved plan is stale", "mismatch between input and plan"])
    }

    pub fn needs_init(&self) -> bool {
        self.address.is_none() && self.says(&["tofu init", "terraform init"])
    }

    pub fn is_about_credentials(&self) -> bool {
        self.says(&[
            "401",
            "authentication failed",
            "unable to authenticate",
            "incorrect user name",
        ])
    }

    /// A request may have been acted on, though no answer said so.
    pub fn is_ambiguous(&self) -> bool {
        let unanswered = ["eof", "connection reset", "broken pipe", "timeout", "timed out"];
        let cut_short = ["canceled", "cancelled", "deadline exceeded", "plugin did not respond"];
        let failed_within = ["500", "502", "504", "internal server error", "bad gateway"];
        !self.is_quota() && self.says(&[&unanswered[..], &cut_short, &failed_within].concat())
    }

    fn is_quota(&self) -> bool {
        self.says(&["quota", "overquota", "quotaexceeded", "volumesizeexceedsavailablequota"])
            || self.says(&["droplet limit", "volumelimitexceeded", "instancelimitexceeded"])
            || self.says(&["vcpulimitexceeded", "maximum number of"])
    }

    pub fn kind(&self) -> FailureKind {
        let busy =
            ["429", "too many requests", "rate limit", "503", "unable to handle the request"];
        if self.is_lock() {
            FailureKind::Blocked
        } else if self.says(&busy) || self.says(&["connection refused"]) || self.is_stale_plan() {
            FailureKind::TryLater
        } else if self.is_quota() {
            FailureKind::OutOfQuota
        } else if self.is_ambiguous() {
            FailureKind::TryLater
        } else {
            FailureKind::Refused
        }
    }

    /// A field of the "Lock Info" in a lock's error.
    pub fn lock_field(&self, name: &str) -> Option<&str> {
        let value = self.detail.lines().find_map(|line| line.trim().strip_prefix(name));
        value.map(str::trim).filter(|value| !value.is_empty())
    }

    /// On one line.
    pub fn describe(&self) -> String {
        let place = self.address.as_ref().or(self.place.as_ref()).map(String::as_str);
        let parts = [place.unwrap_or_default(), &self.summary, &self.detail];
        let text = parts.into_iter().filter(|part| !part.is_empty()).join(": ");
        let text = text.split_whitespace().join(" ");
        let text = text.trim_end_matches('.').replace(char::is_control, "");
        match text.char_indices().nth(LONGEST_ERROR) {
            Some((end, _)) => format!("{} [cut]", &text[..end]),
            None => text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_told_apart_by_whole_words() {
        let error = |text: &str| Diagnostic { summary: text.into(), ..Diagnostic::default() };
        for (text, kind, ambiguous) in [
            ("Quota exceeded for ram: already used 500", FailureKind::OutOfQuota, false),
            ("422 this will exceed your droplet limit", FailureKind::OutOfQuota, false),
            ("POST /v2/droplets: 429 Too many requests", FailureKind::TryLater, false),
            (r#"Post "https://nova/servers": EOF"#, FailureKind::TryLater, true),
            ("no network 5029a429-a500 thereof", FailureKind::Refused, false),
        ] {
            assert_eq!(
                (error(text).kind(), error(text).is_ambiguous()),
                (kind, ambiguous),
                "{text}"
            );
        }
    }
}
