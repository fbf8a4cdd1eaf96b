//! The site's SSH settings, and the checks that keep a value from being read as an option.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use poolkeeper_model::{Host, Invalid, Problem, invalid};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::is_plain_word;

/// How to reach hosts. What is left out comes from ~/.ssh/config.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SshConfig {
    /// Root, or a user who may use sudo without a password.
    pub user: Option<String>,
    pub port: Option<u16>,
    /// The private key to log in with.
    pub identity_file: Option<PathBuf>,
    /// `[user@]host[:port]`, or several with commas between. All SSH to nodes goes through it.
    pub jump_host: Option<String>,
    /// `[user@]host[:port]`. Playbooks run on it, and all SSH to nodes goes through it.
    pub runner: Option<String>,
    /// Where host keys are pinned. The default is .poolkeeper/known_hosts.
    pub known_hosts_file: Option<PathBuf>,
    /// How long a host has to let us in. The default is 8.
    pub connect_timeout_seconds: Option<u16>,
}

impl SshConfig {
    pub fn problems(&self) -> Vec<Problem> {
        let no_time = |seconds| match seconds {
            0 => Err("no host answers in 0 seconds; give 1 or more".into()),
            _ => Ok(()),
        };
        let checks = [
            ("user", self.user.as_deref().map(check_user)),
            ("port", self.port.map(check_port)),
            ("identityFile", self.identity_file.as_deref().map(check_path)),
            ("jumpHost", self.jump_host.as_deref().map(check_jump_hosts)),
            ("runner", self.runner.as_deref().map(|runner| hop(runner, "runner").map(drop))),
            ("knownHostsFile", self.known_hosts_file.as_deref().map(check_path)),
            ("connectTimeoutSeconds", self.connect_timeout_seconds.map(no_time)),
        ];
        checks.into_iter().filter_map(|(field, result)| Problem::of(&[field], result?)).collect()
    }
}

/// An IP address, a DNS name, or a name from ~/.ssh/config.
pub fn check_address(address: &str) -> Result<(), Invalid> {
    if address.parse::<IpAddr>().is_ok() || (is_plain_word(address) && address.len() <= 253) {
        return Ok(());
    }
    Err(invalid!(
        "{address:?} is not a host's address; give an IP address or a name, such as 10.0.0.5, \
         without a user or a port"
    ))
}

pub fn check_user(user: &str) -> Result<(), Invalid> {
    // Directory services name their users like ops@example.org.
    if user.trim_start_matches('_').split('@').all(is_plain_word) {
        return Ok(());
    }
    Err(invalid!("{user:?} is not a user name; use letters, digits, '.', '_' and '-', like ubuntu"))
}

pub fn check_port(port: u16) -> Result<(), Invalid> {
    if port == 0 { Err("0 is not a port; SSH usually listens on 22".into()) } else { Ok(()) }
}

fn check_path(path: &Path) -> Result<(), Invalid> {
    match path.to_str() {
        Some("") => Err("the path is empty; name a file, or leave the field out".into()),
        // ssh would expand these, and has no way to escape them all.
        Some(text) if !text.contains(['"', '\\', '\n', '\0']) && !text.contains("${") => Ok(()),
        _ => Err(invalid!("ssh cannot be given the path {path:?}; use one without \", \\ or ${{")),
    }
}

fn check_jump_hosts(hops: &str) -> Result<(), Invalid> {
    hops.split(',').try_for_each(|text| hop(text, "jump host").map(drop))
}

/// Reads `[user@]host[:port]`. ssh builds a shell command from it, so it is held to a narrow form.
pub(super) fn hop(text: &str, what: &str) -> Result<Host, Invalid> {
    let read = || {
        let (user, place) =
            text.rsplit_once('@').map_or((None, text), |(user, place)| (Some(user), place));
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !place.ends_with(']') => {
                (host, Some(port.parse().ok().filter(|port| *port != 0)?))
            }
            _ => (place, None),
        };
        let address = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(bracketed) => bracketed.parse::<IpAddr>().ok().map(|_| bracketed)?,
            None => Some(host).filter(|host| is_plain_word(host))?,
        };
        user.map(check_user).transpose().ok()?;
        let name = format!("the {what}");
        let address = address.to_owned();
        let user = user.map(str::to_owned);
        Some(Host { name, address, port, user, ..Host::default() })
    };
    let advice = "write it like ops@bastion.example.org:22";
    read().ok_or_else(|| invalid!("{text:?} is not a {what}; {advice}"))
}

/// A path as the value of an `-o` option, where ssh splits at spaces and expands `%`.
pub(super) fn path_option(name: &str, path: &Path) -> String {
    format!("{name}=\"{}\"", path.to_string_lossy().replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_ssh_or_a_shell_would_interpret_is_let_through() {
        for text in ["", "-oProxyCommand=x", "a b", "a;b", "$(x)", "a\nb", "%h", "ssh://a", "a'"] {
            assert!(check_address(text).is_err(), "{text}");
            assert!(check_user(text).is_err(), "{text}");
            assert!(check_jump_hosts(text).is_err(), "{text}");
        }
        assert!(check_address("root@a").is_err() && check_address("a:22").is_err());
    }

    #[test]
    fn ordinary_values_pass() {
        for address in ["10.0.0.5", "fd00::5", "rack1_a.example.org"] {
            assert_eq!(check_address(address), Ok(()));
        }
        for hops in ["bastion", "ops@a.example:2222,b", "[fd00::1]", "_x@corp@[fd00::1]:22"] {
            assert_eq!(check_jump_hosts(hops), Ok(()));
        }
    }

    #[test]
    fn each_problem_names_its_field() {
        let config = SshConfig { user: Some("-l".into()), port: Some(0), ..Default::default() };
        let paths: Vec<_> = config.problems().into_iter().map(|problem| problem.path).collect();
        assert_eq!(paths, [["user"], ["port"]]);
    }
}
