//! What an account holds, and how that changes with time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{TOKEN, offer};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The only token that is accepted.
    pub token: String,
    pub droplet_limit: usize,
    /// Requests that begin like one of these, such as "DELETE /v2/tags", are outside the token's scopes.
    pub forbidden: Vec<String>,
    /// The most items on a page.
    pub largest_page: usize,
    /// How long a droplet stays `new`.
    pub boot_time: Duration,
    /// How long a deleted droplet is still there.
    pub delete_time: Duration,
    /// How long a new droplet is missing from listings.
    pub listing_lag: Duration,
    /// So many of the next droplets fail to be made, and stay `new`.
    pub failing_boots: usize,
    pub requests_per_minute: usize,
    pub requests_per_hour: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            token: TOKEN.into(),
            droplet_limit: 100,
            forbidden: Vec::new(),
            largest_page: 200,
            boot_time: Duration::from_millis(200),
            delete_time: Duration::from_millis(100),
            listing_lag: Duration::ZERO,
            failing_boots: 0,
            requests_per_minute: 250,
            requests_per_hour: 5000,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Droplet {
    pub id: u64,
    pub name: String,
    pub size: String,
    /// Its slug, or its ID where it has none.
    pub image: String,
    pub region: String,
    pub vpc: String,
    /// Their IDs.
    pub ssh_keys: Vec<u64>,
    pub tags: Vec<String>,
    pub user_data: Option<String>,
    pub features: Vec<String>,
    pub volume_ids: Vec<String>,
    pub has_public_address: bool,
    /// `new`, `active` or `off`.
    pub status: &'static str,
    pub(super) born: Instant,
    pub(super) created_at: Timestamp,
    pub(super) deleted: Option<Instant>,
    pub(super) fails: bool,
}

impl Droplet {
    pub(super) fn active(name: &str, size: &str) -> Self {
        Self {
            id: 0,
            name: name.into(),
            size: size.into(),
            image: offer::IMAGE.into(),
            region: offer::REGION.into(),
            vpc: offer::VPC_ID.into(),
            ssh_keys: Vec::new(),
            tags: Vec::new(),
            user_data: None,
            features: vec!["private_networking".into()],
            volume_ids: Vec::new(),
            has_public_address: true,
            status: "active",
            born: Instant::now(),
            created_at: Timestamp::now(),
            deleted: None,
            fails: false,
        }
    }

    /// In the range that is set aside for benchmarks, which leads nowhere.
    pub fn public_address(&self) -> String {
        format!("198.18.{}", self.host_part())
    }

    pub fn private_address(&self) -> String {
        format!("10.120.{}", self.host_part())
    }

    fn host_part(&self) -> String {
        format!("{}.{}", self.id / 250 % 16, self.id % 250 + 2)
    }

    pub(super) fn is_gpu(&self) -> bool {
        self.size.starts_with("gpu-")
    }

    /// Busy with an event that no other may overlap.
    pub(super) fn is_locked(&self) -> bool {
        self.status == "new" && !self.fails
    }

    pub(super) fn json(&self) -> Value {
        let size = offer::find(offer::sizes(), &["slug"], &self.size).unwrap_or_default();
        let address = |kind: &str, address: String, gateway: &str| json!({"type": kind, "ip_address": address, "netmask": "255.255.240.0", "gateway": gateway});
        let mut addresses = Vec::new();
        if self.status != "new" {
            addresses.push(address("private", self.private_address(), "10.120.0.1"));
            let public = address("public", self.public_address(), "198.18.0.1");
            addresses.extend(self.has_public_address.then_some(public));
        }
        json!({
            "id": self.id, "name": self.name, "status": self.status, "locked": self.is_locked(),
            "memory": size["memory"], "vcpus": size["vcpus"], "disk": size["disk"], "kernel": null,
            "created_at": stamp(self.created_at), "features": self.features,
            "backup_ids": [], "next_backup_window": null, "snapshot_ids": [],
            "image": offer::find(offer::images(), &["slug", "id"], &self.image),
            "volume_ids": self.volume_ids, "size": size, "size_slug": self.size,
            "networks": {"v4": addresses, "v6": []},
            "region": offer::find(offer::regions(), &["slug"], &self.region),
            "tags": self.tags, "vpc_uuid": self.vpc,
        })
    }
}

pub(super) struct Action {
    pub id: u64,
    pub kind: String,
    pub droplet: u64,
    pub region: String,
    pub status: &'static str,
    pub started_at: Timestamp,
}

impl Action {
    pub fn json(&self) -> Value {
        json!({
            "id": self.id, "type": self.kind, "status": self.status,
            "started_at": stamp(self.started_at),
            "completed_at": (self.status != "in-progress").then(|| stamp(self.started_at)),
            "resource_id": self.droplet, "resource_type": "droplet", "region_slug": self.region,
            "region": offer::find(offer::regions(), &["slug"], &self.region),
        })
    }
}

fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}

#[derive(Default)]
pub(super) struct Account {
    pub settings: Settings,
    pub droplets: BTreeMap<u64, Droplet>,
    pub actions: Vec<Action>,
    pub tags: BTreeSet<String>,
    pub requests: Vec<(Instant, String)>,
    /// When each request came that counts against the limits, and whether it listed SSH keys.
    pub counted: Vec<(Instant, bool)>,
    made: u64,
}

impl Account {
    pub fn add(&mut self, droplet: Droplet) -> &Droplet {
        self.made += 1;
        let id = 400_000_000 + self.made;
        self.tags.extend(droplet.tags.iter().cloned());
        let status = if droplet.status == "new" { "in-progress" } else { "completed" };
        self.record("create", id, &droplet.region, status);
        self.droplets.entry(id).or_insert(Droplet { id, ..droplet })
    }

    pub fn record(
        &mut self,
        kind: &str,
        droplet: u64,
        region: &str,
        status: &'static str,
    ) -> Value {
        let id = 2_000_000_001 + self.actions.len() as u64;
        let (kind, region, started_at) = (kind.into(), region.into(), Timestamp::now());
        let action = Action { id, kind, droplet, region, status, started_at };
        let shown = action.json();
        self.actions.push(action);
        shown
    }

    pub fn settle(&mut self) {
        let Settings { boot_time, delete_time, .. } = self.settings;
        let lingers = |deleted: Instant| deleted.elapsed() < delete_time;
        self.droplets.retain(|_, droplet| droplet.deleted.is_none_or(lingers));
        for action in self.actions.iter_mut().filter(|action| action.status == "in-progress") {
            match self.droplets.get_mut(&action.droplet) {
                Some(droplet) if droplet.born.elapsed() < boot_time => {}
                Some(droplet) if !droplet.fails => {
                    droplet.status = "active";
                    action.status = "completed";
                }
                _ => action.status = "errored",
            }
        }
    }
}
