//! The provider's own listing.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use poolkeeper_model::{Catalog, Instance, Interval, Listing, Mark, Observed};

pub const LISTING_LAG: Interval = Interval::seconds(10);
pub const ZONES: [&str; 3] = ["east", "north", "west"];

#[derive(Default)]
pub struct Cloud {
    pub servers: BTreeMap<String, Server>,
    /// A listing has left out what it should have shown, so a duplicate is no fault of ours.
    pub has_lied: bool,
    /// Its machines are listed hosts, so room in one zone is none in another.
    pub lists_hosts: bool,
    /// The most machines that each zone has had at once.
    pub peaks: BTreeMap<String, usize>,
    made: u32,
}

pub struct Server {
    pub name: String,
    pub mark: Option<Mark>,
    pub listed_from: Timestamp,
    pub joined: bool,
}

impl Cloud {
    pub fn make(&mut self, name: &str, mark: Option<Mark>, listed_from: Timestamp) -> String {
        self.made += 1;
        let id = format!("vm-{:04}", self.made);
        let server = Server { name: name.into(), mark, listed_from, joined: false };
        self.servers.insert(id.clone(), server);
        id
    }

    pub fn instance(&self, id: &str) -> Option<Instance> {
        let Server { name, mark, .. } = self.servers.get(id)?;
        Some(Instance {
            id: id.into(),
            name: name.clone(),
            mark: mark.clone(),
            host: None,
            node_provider_id: None,
        })
    }

    /// The listing, and the answer about each recorded ID. A blind listing is empty.
    pub fn observe(&self, now: Timestamp, recorded: &[(String, Mark)], blind: bool) -> Observed {
        let listed = self.servers.iter().filter(|(_, server)| server.listed_from <= now && !blind);
        let instances = listed.filter_map(|(id, _)| self.instance(id)).collect();
        let (mut absent, mut foreign) = (BTreeSet::new(), BTreeSet::new());
        for (id, mark) in recorded {
            match self.servers.get(id) {
                None => absent.insert(id.clone()),
                Some(server) => server.mark.as_ref() != Some(mark) && foreign.insert(id.clone()),
            };
        }
        let listing = Listing { instances, ..Listing::default() };
        let is_listed = |id: &String| listing.instances.iter().any(|found| found.id == *id);
        let omitted = (recorded.iter().map(|(id, _)| id.clone()))
            .filter(|id| self.servers.contains_key(id) && !is_listed(id))
            .collect();
        let hosts = self.lists_hosts.then(|| ("host".into(), None)).into_iter().collect();
        let catalog =
            Catalog { zones: ZONES.map(String::from).into(), hosts, ..Catalog::default() };
        Observed {
            asked_at: now,
            catalog,
            listing,
            absent,
            foreign,
            omitted,
            ..Observed::default()
        }
    }
}
