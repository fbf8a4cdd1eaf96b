//! An object as the API server stores it, with blanks of fixed width, so that no length in it changes.

use anyhow::{Context, Result};
use itertools::Itertools;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Crowd, PROTOBUF};

pub const NODE: &str = "hhhhh";
pub const POOL: &str = "ooo";
pub const TEAM: &str = "nnn";
pub const APP: &str = "qqqqq";
pub const POD: &str = "zzzzzz";
const BLANKS: [&str; 5] = [NODE, POOL, TEAM, APP, POD];

pub struct Template {
    bytes: Vec<u8>,
    /// Each place of a blank.
    blanks: Vec<(usize, &'static str)>,
    uid_at: usize,
}

/// The UID of the object with this number, among those of one kind.
pub fn uid(kind: u8, number: u32) -> String {
    format!("{kind:08}-0000-4000-8000-{number:012}")
}

fn places<'a>(bytes: &'a [u8], text: &'a str) -> impl Iterator<Item = usize> + 'a {
    bytes.windows(text.len()).positions(move |window| window == text.as_bytes())
}

impl Template {
    /// Creates the object as its controller would, gives it its status, and deletes it again.
    pub fn of(crowd: &Crowd, collection: &str, object: &Value, status: Value) -> Result<Self> {
        let made = crowd.write(Method::POST, collection, "kube-controller-manager", object)?;
        let field =
            |name: &str| made["metadata"][name].as_str().context("the server gave no object");
        let path = format!("{collection}/{}", field("name")?);
        if collection.ends_with("nodes") {
            let untainted = json!({"spec": {"taints": null}});
            crowd.write(Method::PATCH, &path, "kube-controller-manager", &untainted)?;
        }
        let status = json!({"status": status});
        crowd.write(Method::PATCH, &format!("{path}/status"), "kubelet", &status)?;
        let bytes = crowd.get(&path, PROTOBUF)?;
        crowd.write(Method::DELETE, &path, "bench", &json!({"gracePeriodSeconds": 0}))?;

        // Each blank follows a hyphen, which tells it from bytes that only happen to be alike.
        let after_hyphen =
            |blank| places(&bytes, &format!("-{blank}")).map(|at| (at + 1, blank)).collect_vec();
        let blanks = BLANKS.into_iter().flat_map(after_hyphen).collect();
        let uid_at = places(&bytes, field("uid")?).next().context("the object has no UID")?;
        Ok(Self { bytes, blanks, uid_at })
    }

    pub fn fill(&self, uid: &str, numbers: &[(&str, u32)]) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        let mut write =
            |at: usize, text: &str| bytes[at..at + text.len()].copy_from_slice(text.as_bytes());
        write(self.uid_at, uid);
        for (blank, number) in numbers {
            let text = format!("{number:0width$}", width = blank.len());
            for (at, _) in self.blanks.iter().filter(|(_, found)| found == blank) {
                write(*at, &text);
            }
        }
        bytes
    }
}
