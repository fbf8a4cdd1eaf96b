//! Between an inventory's hosts and poolkeeper's.

use poolkeeper_ansible::kubespray::{ADDRESS, Member, PORT, USER, literal};
use poolkeeper_ansible::{Inventory, Vars};
use poolkeeper_exec::is_plain_word;
use poolkeeper_model::{Failure, Host, Prospect};

use super::Contact;

pub(crate) const CONNECTION: &str = "ansible_connection";

/// A machine as a playbook knows it.
#[derive(Clone)]
pub(crate) struct Target {
    /// Its name in the inventory.
    pub name: String,
    pub host: Option<Host>,
    /// `None` for a host that the playbook is not to reach.
    pub contact: Option<Contact>,
}

impl Target {
    pub fn new(name: &str, host: Option<Host>) -> Self {
        Self { name: name.to_owned(), host, contact: None }
    }

    /// For an overlay. Having been reached at them, the values are known to be no templates.
    pub fn connection_vars(&self) -> Vars {
        let Some((host, contact)) = self.host.as_ref().zip(self.contact.as_ref()) else {
            return Vars::new();
        };
        let vars = [
            // With `local`, a reset would be run on the controller.
            (CONNECTION, Some("ssh".into())),
            (ADDRESS[1], Some(host.address.clone().into())),
            (PORT[1], contact.port.map(Into::into)),
            (USER[1], host.user.clone().map(Into::into)),
        ];
        vars.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}

/// A name is given to `--limit`, where it must mean one host and nothing more.
pub(crate) fn check_name(inventory: &Inventory, name: &str) -> Result<(), Failure> {
    let reserved = ["all", "ungrouped", "localhost"].contains(&name);
    if is_plain_word(name) && !inventory.has_group(name) && !reserved {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "Ansible would read {name:?} as a group or a pattern, not as one host; rename that group or \
         host, or give the pool another namePattern"
    )))
}

/// Before a machine is made, no entry can be its own.
pub(crate) fn check_unused(inventory: &Inventory, prospect: &Prospect) -> Result<(), Failure> {
    check_name(inventory, &prospect.node.name)?;
    if !(prospect.joining && prospect.is_new && inventory.has_host(&prospect.node.name)) {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "the inventory has a host named {} already; if it is a leftover, remove it there, and \
         otherwise give the pool another namePattern",
        prospect.node.name
    )))
}

/// Where Ansible reaches it. `otherwise` stands in for an address that is a template.
pub(crate) fn host_of(entry: &Member, otherwise: Option<String>) -> Option<Host> {
    Some(Host {
        name: entry.name.clone(),
        address: entry.address().or(otherwise)?,
        port: literal(&entry.vars, &PORT).and_then(|port| port.parse().ok()),
        user: literal(&entry.vars, &USER),
        ..Host::default()
    })
}
