//! A node's disks must have room, by its kubelet's own figures.

use std::time::Duration;

use poolkeeper_model::Disk;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Check;
use crate::Cluster;

pub(super) const NAME: &str = "disks";
/// A kubelet that has just started has no figures yet.
const PATIENCE: Duration = Duration::from_secs(20);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);

impl Cluster {
    pub(super) async fn check_disks(&self, node: &str) -> Check {
        let (path, began) = (format!("/api/v1/nodes/{node}/proxy/stats/summary"), Instant::now());
        loop {
            let why = match self.through_server(&path, PATIENCE).await {
                Ok(text) => match judge(&serde_json::from_str(&text).unwrap_or_default()) {
                    Some(check) => return check,
                    None => "its kubelet gives no figures for them".into(),
                },
                Err(error) if error.code() == Some(403) => {
                    return Check::not_checked(NAME, "that takes the right to get nodes/proxy");
                }
                Err(error) => error.to_string(),
            };
            if began.elapsed() > PATIENCE {
                return Check::not_checked(NAME, why);
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
    }
}

fn judge(summary: &Value) -> Option<Check> {
    let read = |place: &str, figures: &Value| {
        figures["capacityBytes"].as_u64().filter(|size| *size > 0)?;
        let counts_inodes = figures["inodes"].as_u64().is_some_and(|all| all > 0);
        Some(Disk {
            place: place.into(),
            free_bytes: figures["availableBytes"].as_u64()?,
            free_inodes: figures["inodesFree"].as_u64().filter(|_| counts_inodes),
        })
    };
    let node = &summary["node"];
    let own = read("the kubelet's folder", &node["fs"])?;
    let disks = [Some(own), read("the runtime's images", &node["runtime"]["imageFs"])];
    let least = disks.iter().flatten().map(|disk| disk.free_bytes).min()?;
    Some(match disks.iter().flatten().find_map(Disk::shortage) {
        Some(shortage) => Check::fail(NAME, shortage).settled_if(true),
        None => Check::pass(NAME, format!("{} GiB free", least >> 30)),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn either_disk_may_be_short_of_bytes_or_inodes() {
        let disk = |free: u64, inodes: u64, inodes_free: u64| json!({"capacityBytes": 50u64 << 30, "availableBytes": free, "inodes": inodes, "inodesFree": inodes_free});
        let passes = |own: Value, images: Value| {
            judge(&json!({"node": {"fs": own, "runtime": {"imageFs": images}}}))
                .map(|check| check.passed)
        };
        let roomy = || disk(9 << 30, 90_000, 80_000);
        assert_eq!(passes(roomy(), roomy()), Some(true));
        assert_eq!(passes(roomy(), disk(9 << 20, 90_000, 80_000)), Some(false));
        assert_eq!(passes(disk(9 << 30, 90_000, 12), roomy()), Some(false));
        assert_eq!(passes(disk(9 << 30, 0, 0), json!(null)), Some(true), "btrfs counts no inodes");
        assert_eq!(passes(json!(null), roomy()), None);
    }
}
