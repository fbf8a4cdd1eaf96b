use std::fmt;
use std::path::PathBuf;

use poolkeeper_model::{Host, Invalid};

use super::config::{check_address, check_port, check_user, hop, path_option};
use super::{HostKey, SshConfig, SshError, SshErrorKind};

/// A host with the site's settings filled in, and every value checked.
#[derive(Clone, Debug)]
pub(super) struct Target {
    name: String,
    pub address: String,
    port: Option<u16>,
    user: Option<String>,
    identity_file: Option<PathBuf>,
    pub jump_host: Option<String>,
    pub key: Option<HostKey>,
    /// The runner, which is then the one behind the jump host.
    pub through: Option<Box<Target>>,
    /// Whether scripts run as root, where sudo allows.
    pub wants_root: bool,
    /// Whatever key is known for its address was another machine's.
    pub is_new: bool,
    /// The connection is for one large stream.
    pub is_bulk: bool,
}

impl Target {
    pub fn new(host: &Host, site: &SshConfig) -> Result<Self, SshError> {
        let direct = Self::direct(host, site)?;
        let Some(runner) = Self::runner(site)? else { return Ok(direct) };
        Ok(Self { through: Some(runner.into()), jump_host: None, ..direct })
    }

    pub fn runner(site: &SshConfig) -> Result<Option<Self>, SshError> {
        let Some(runner) = &site.runner else { return Ok(None) };
        let unusable = |Invalid(text)| SshError::new(SshErrorKind::Unusable, text);
        let host = hop(runner, "runner").map_err(unusable)?;
        Ok(Some(Self { port: host.port, wants_root: false, ..Self::direct(&host, site)? }))
    }

    fn direct(host: &Host, site: &SshConfig) -> Result<Self, SshError> {
        let checked = || -> Result<_, Invalid> {
            check_address(&host.address)?;
            host.user.as_deref().map(check_user).transpose()?;
            host.port.map(check_port).transpose()?;
            host.host_key.as_deref().map(str::parse).transpose()
        };
        let key = checked().map_err(|cause| {
            let message = format!("cannot connect to {}: {cause}", host.name);
            SshError::new(SshErrorKind::Unusable, message)
        })?;
        Ok(Self {
            name: host.name.clone(),
            address: host.address.clone(),
            port: host.port.or(site.port),
            user: host.user.clone().or_else(|| site.user.clone()),
            identity_file: site.identity_file.clone(),
            jump_host: site.jump_host.clone(),
            key,
            through: None,
            wants_root: true,
            is_new: host.is_new,
            is_bulk: false,
        })
    }

    /// Two targets with the same key can share a connection.
    pub fn pool_key(&self) -> (Vec<String>, bool) {
        (self.arguments(), self.wants_root)
    }

    /// The end of an ssh command line.
    pub fn arguments(&self) -> Vec<String> {
        let identity = self.identity_file.as_ref();
        let options = [
            ("-o", identity.map(|file| path_option("IdentityFile", file))),
            // Otherwise an agent with many keys uses up the host's tries before this one.
            ("-o", identity.map(|_| "IdentitiesOnly=yes".into())),
            ("-J", self.jump_host.clone()),
            ("-p", self.port.map(|port| port.to_string())),
            ("-l", self.user.clone()),
            ("--", Some(self.address.clone())),
        ];
        let given = options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?]));
        given.flatten().collect()
    }

    /// The command with which a person can try the same login.
    pub fn by_hand(&self) -> String {
        let hops = self.through.as_deref().map(Self::as_hops).or(self.jump_host.clone());
        let options = [
            ("-i", self.identity_file.as_ref().map(|file| format!("'{}'", file.display()))),
            ("-J", hops),
            ("-p", self.port.map(|port| port.to_string())),
        ];
        let options =
            options.into_iter().filter_map(|(flag, value)| Some(format!("{flag} {} ", value?)));
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        format!("ssh {}{user}{}", options.collect::<String>(), self.address)
    }

    /// Its jump hosts and then itself, as the value of `-J`.
    fn as_hops(&self) -> String {
        let before = self.jump_host.as_ref().map(|hops| format!("{hops},")).unwrap_or_default();
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        let (open, close) = if self.address.contains(':') { ("[", "]") } else { ("", "") };
        format!("{before}{user}{open}{}{close}{port}", self.address)
    }

    /// Its name in the site's known-hosts file.
    pub fn known_name(&self) -> String {
        known_name(&self.address, self.port)
    }

    pub fn unusable(&self, cause: impl fmt::Display) -> SshError {
        SshError::new(SshErrorKind::Unusable, format!("cannot connect to {self}: {cause}"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() || self.name == self.address {
            f.write_str(&self.address)
        } else {
            write!(f, "{} ({})", self.name, self.address)
        }
    }
}

/// As OpenSSH writes a host in a known-hosts file.
pub(super) fn known_name(address: &str, port: Option<u16>) -> String {
    let address = address.to_ascii_lowercase();
    match port {
        None | Some(22) => address,
        Some(port) => format!("[{address}]:{port}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advised_login_goes_through_the_runner_as_it_was_written() {
        for runner in ["ops@runner:2222", "[fd00::1]:22", "[fd00::1]"] {
            let site = SshConfig { runner: Some(runner.into()), ..SshConfig::default() };
            let target = Target::new(&hop("web", "host").unwrap(), &site).unwrap();
            assert_eq!(target.by_hand(), format!("ssh -J {runner} web"));
        }
    }
}
