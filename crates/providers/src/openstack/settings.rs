//! What the site file's names stand for in the cloud.

use poolkeeper_model::{Failure, Invalid, invalid, names};
use serde_json::Value;

use super::OpenStackProvider;
use super::lookup::{Found, Named, choose, search, unknown};
use super::service::Service::{Compute, Network, Volume};

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub network_id: String,
    pub subnet_id: Option<String>,
    pub extra_network_ids: Vec<String>,
    pub security_group_ids: Vec<String>,
    pub server_group_id: Option<String>,
    pub floating_network_id: Option<String>,
    pub volume_type: Option<Named>,
    /// Each field that names nothing real, with what to do. The rest is good only if there is none.
    pub problems: Vec<(&'static str, Invalid)>,
}

impl Settings {
    fn take<T>(&mut self, field: &'static str, found: Result<T, Invalid>) -> Option<T> {
        found.map_err(|text| self.problems.push((field, text))).ok()
    }

    pub fn checked(self) -> Result<Self, Failure> {
        match self.problems.first() {
            Some((field, text)) => Err(Failure::refused(format!("the provider's {field}: {text}"))),
            None => Ok(self),
        }
    }
}

impl OpenStackProvider {
    pub(super) async fn settings(&self) -> Result<Settings, Failure> {
        self.settings.get("", self.resolve_settings()).await
    }

    async fn resolve_settings(&self) -> Result<Settings, Failure> {
        let (network, groups, server_group, floating, volume_type, key_pair, zones) = tokio::try_join!(
            self.network(),
            self.security_groups(),
            self.server_group(),
            self.floating_network(),
            self.volume_type(),
            self.check_key_pair(),
            self.check_zones(),
        )?;
        let (mut found, id) = (Settings::default(), |named: Named| named.id);
        found.network_id = found.take("network", network).map(id).unwrap_or_default();
        found.subnet_id =
            found.take("subnet", self.subnet(&found.network_id).await?).flatten().map(id);
        found.extra_network_ids =
            found.take("extraNetworks", self.extra_networks().await?).unwrap_or_default();
        found.security_group_ids = found.take("securityGroups", groups).unwrap_or_default();
        found.server_group_id = found.take("serverGroup", server_group).flatten().map(id);
        found.floating_network_id = found.take("floatingNetwork", floating).flatten().map(id);
        found.volume_type = found.take("volumeType", volume_type).flatten();
        found.take("keyPair", key_pair);
        found.take("zones", zones);
        Ok(found)
    }

    pub(super) async fn network(&self) -> Found<Named> {
        self.network.get("", self.find_network()).await
    }

    async fn find_network(&self) -> Found<Named> {
        let call = self.session.get(Network, &["networks"]);
        if let Some(wanted) = &self.config.network {
            return Ok(choose("network", wanted, &search(call, "networks", wanted).await?));
        }
        let mut all = call.list::<Named>("networks").await?;
        let project = self.session.project_id().await?;
        all.retain(|network| {
            network.field("shared") == true || network.field("project_id") == &project
        });
        let known: Vec<&str> = all.iter().map(|network| network.name.as_str()).collect();
        Ok(match &all[..] {
            [only] => Ok(only.clone()),
            [] => Err("the project has no network; make one, and name it".into()),
            _ => Err(invalid!(
                "the project has several networks; name one of {}",
                names::some_of(&known, 8)
            )),
        })
    }

    async fn subnet(&self, network: &str) -> Found<Option<Named>> {
        let Some(wanted) = self.config.subnet.as_ref().filter(|_| !network.is_empty()) else {
            return Ok(Ok(None));
        };
        let call = self.session.get(Network, &["subnets"]).with("network_id", network);
        Ok(choose("subnet", wanted, &call.list("subnets").await?).map(Some))
    }

    pub(super) async fn extra_networks(&self) -> Found<Vec<String>> {
        let mut ids = Vec::new();
        for wanted in &self.config.extra_networks {
            let all = search(self.session.get(Network, &["networks"]), "networks", wanted).await?;
            match choose("network", wanted, &all) {
                Ok(network) => ids.push(network.id),
                Err(text) => return Ok(Err(text)),
            }
        }
        Ok(Ok(ids))
    }

    async fn floating_network(&self) -> Found<Option<Named>> {
        let Some(wanted) = &self.config.floating_network else { return Ok(Ok(None)) };
        let call = self.session.get(Network, &["networks"]).with("router:external", "true");
        Ok(choose("external network", wanted, &call.list("networks").await?).map(Some))
    }

    async fn security_groups(&self) -> Found<Vec<String>> {
        let mut ids = Vec::new();
        let project = self.session.project_id().await?;
        for wanted in &self.config.security_groups {
            let call = self.session.get(Network, &["security-groups"]);
            let mut all = search(call, "security_groups", wanted).await?;
            // An administrator sees every project's, and each has a `default`.
            all.retain(|group| {
                group.field("project_id") == &project
                    || group.field("shared") == true
                    || group.id == *wanted
            });
            match choose("security group", wanted, &all) {
                Ok(group) => ids.push(group.id),
                Err(text) => return Ok(Err(text)),
            }
        }
        Ok(Ok(ids))
    }

    pub(super) async fn server_group(&self) -> Found<Option<Named>> {
        let Some(wanted) = &self.config.server_group else { return Ok(Ok(None)) };
        // This listing has no links, and goes by offset.
        let mut all: Vec<Named> = Vec::new();
        loop {
            let call = self.session.get(Compute, &["os-server-groups"]);
            let mut page: Vec<Named> =
                call.with("offset", all.len().to_string()).read("server_groups").await?;
            page.retain(|group| all.iter().all(|known| known.id != group.id));
            if page.is_empty() {
                return Ok(choose("server group", wanted, &all).map(Some));
            }
            all.append(&mut page);
        }
    }

    async fn volume_type(&self) -> Found<Option<Named>> {
        let Some(wanted) = &self.config.volume_type else { return Ok(Ok(None)) };
        let all = self.session.get(Volume, &["types"]).list("volume_types").await?;
        Ok(choose("volume type", wanted, &all).map(Some))
    }

    async fn check_key_pair(&self) -> Found<()> {
        let Some(wanted) = &self.config.key_pair else { return Ok(Ok(())) };
        let all: Vec<Value> = self.session.get(Compute, &["os-keypairs"]).list("keypairs").await?;
        let known = all.iter().filter_map(|pair| pair["keypair"]["name"].as_str());
        if known.clone().any(|name| name == wanted) {
            return Ok(Ok(()));
        }
        // Unlike everything else here, a key pair is a user's own.
        Ok(Err(unknown("this user", "key pair", wanted, known)))
    }

    async fn check_zones(&self) -> Found<()> {
        if self.config.zones.is_empty() {
            return Ok(Ok(()));
        }
        let call = self.session.get(Compute, &["os-availability-zone"]);
        let all: Vec<Value> = call.read("availabilityZoneInfo").await?;
        let available = all.iter().filter(|zone| zone["zoneState"]["available"] == true);
        let known: Vec<&str> = available.filter_map(|zone| zone["zoneName"].as_str()).collect();
        let lacking = self.config.zones.iter().find(|zone| !known.contains(&zone.as_str()));
        let Some(zone) = lacking else { return Ok(Ok(())) };
        Ok(Err(unknown("the project", "available zone", zone, known.into_iter())))
    }
}
