//! Starting `ssh`, and explaining why it did not get in.

use std::fs;
use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;

use super::config::path_option;
use super::shell::Shell;
use super::trust::{Trust, key_of};
use super::{HostKey, SshError, SshErrorKind, Target};
use crate::{Program, Script};

/// The host's name in the known-hosts file that is made for one login.
const ALIAS: &str = "poolkeeper-host";
const RUNNER_ALIAS: &str = "poolkeeper-runner";
const GREETING: &str = "poolkeeper-is-in";

/// The only remote command, and one that every login shell reads alike. Where sudo fails, the
/// shell is an ordinary one, so that a preflight can still report everything else.
const REMOTE: &str = "sh -c 'echo poolkeeper-is-in; [ \"$(id -u)\" = 0 ] && exec sh -s; \
                      sudo -n sh -c : </dev/null >/dev/null 2>&1 && exec sudo -n sh -s; exec sh -s'";

const REMOTE_AS_USER: &str = "sh -c 'echo poolkeeper-is-in; exec sh -s'";

/// sudo can wait for DNS for a long time on a host that is otherwise healthy.
const SUDO_LIMIT: Duration = Duration::from_secs(60);

/// These override the user's configuration.
const OPTIONS: [&str; 19] = [
    "BatchMode=yes",
    "ConnectionAttempts=1",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
    "LogLevel=ERROR",
    "FingerprintHash=sha256",
    // A master would outlive us, and one of the user's would skip the host key check.
    "ControlMaster=no",
    "ControlPath=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    // The file made for this login is the only source of trust.
    "GlobalKnownHostsFile=/dev/null",
    "VerifyHostKeyDNS=no",
    "NoHostAuthenticationForLocalhost=no",
    "CheckHostIP=no",
    "UpdateHostKeys=no",
    "HashKnownHosts=no",
];

/// OpenSSH's own choice, with those first that processors have instructions for.
const BULK_CIPHERS: &str = "Ciphers=aes128-gcm@openssh.com,aes256-gcm@openssh.com,\
                            chacha20-poly1305@openssh.com,aes128-ctr,aes256-ctr";

pub(super) struct Connection {
    pub shell: Shell,
    pub key: HostKey,
    pub root: bool,
}

pub(super) async fn log_in(
    target: &Target,
    trust: &Trust,
    limit: Duration,
) -> Result<Connection, SshError> {
    // One key at a time, since ssh does not say which of several it accepted.
    let mut keys = trust.keys.iter();
    let mut result = attempt(target, trust, keys.next(), limit).await;
    while result.as_ref().is_err_and(|error| error.kind == SshErrorKind::HostKey)
        && let Some(key) = keys.next()
    {
        result = attempt(target, trust, Some(key), limit).await;
    }
    result
}

async fn attempt(
    target: &Target,
    trust: &Trust,
    expected: Option<&HostKey>,
    limit: Duration,
) -> Result<Connection, SshError> {
    let no_file = |cause| target.unusable(format!("no temporary file ({cause}); check $TMPDIR"));
    let known_hosts = tempfile::Builder::new().prefix("poolkeeper-").tempfile().map_err(no_file)?;
    let revoked = trust.revoked.iter().map(|key| format!("@revoked {ALIAS} {key}\n"));
    let mut lines: String = revoked.chain(expected.map(|key| format!("{ALIAS} {key}\n"))).collect();
    if let Some(runner) = &trust.through {
        lines.extend(runner.revoked.iter().map(|key| format!("@revoked {RUNNER_ALIAS} {key}\n")));
        lines.extend(runner.keys.iter().map(|key| format!("{RUNNER_ALIAS} {key}\n")));
    }
    fs::write(&known_hosts, lines).map_err(no_file)?;

    let ssh = command(target, trust, expected, known_hosts.path());
    let mut shell = Shell::start(ssh).await.map_err(|error| target.unusable(error))?;
    match timeout(limit, shell.wait_for(GREETING)).await {
        Ok(true) => {}
        Ok(false) => return Err(explain(target, trust, &shell.stderr().await)),
        Err(_) => return Err(unreachable(target, &format!("no answer in {} s", limit.as_secs()))),
    }
    // ssh has either held the host to the key in the file, or added the one it met.
    let known = fs::read_to_string(&known_hosts).map_err(no_file)?;
    let key = known.lines().rfind(|line| line.starts_with(ALIAS)).and_then(key_of);
    let key = key.ok_or_else(|| {
        target.unusable("ssh recorded no Ed25519, ECDSA or RSA key for it; give its hostKey")
    })?;
    drop(known_hosts);

    let who = Script::new(&["tell uid \"$(id -u)\""]);
    match timeout(SUDO_LIMIT, shell.run(&who, &mut |_, _| {})).await {
        Ok(Some(output)) => Ok(Connection { shell, key, root: output.fact("uid") == Some("0") }),
        Ok(None) => Err(explain(target, trust, &shell.stderr().await)),
        Err(_) => Err(unreachable(target, "it let us in, and then sudo or the shell hung")),
    }
}

/// Unlike `-J`, this holds the runner to the site's own identity and pinned keys.
fn proxy_option(runner: &Target, trust: &Trust, known_hosts: &Path) -> String {
    let checking = if trust.keys.is_empty() { "accept-new" } else { "yes" };
    let own = [
        format!("HostKeyAlias={RUNNER_ALIAS}"),
        format!("StrictHostKeyChecking={checking}"),
        path_option("UserKnownHostsFile", known_hosts),
    ];
    let options =
        OPTIONS.map(String::from).into_iter().chain(own).flat_map(|option| ["-o".into(), option]);
    // ssh expands % in the command, and a shell then reads it.
    let quote = |word: String| format!("'{}'", word.replace('%', "%%").replace('\'', r"'\''"));
    let words: Vec<String> = options.chain(runner.arguments()).map(quote).collect();
    format!("ProxyCommand=ssh -W '[%h]:%p' {}", words.join(" "))
}

fn command(
    target: &Target,
    trust: &Trust,
    expected: Option<&HostKey>,
    known_hosts: &Path,
) -> Program {
    let mut options: Vec<String> = OPTIONS.map(String::from).into();
    options.push(format!("HostKeyAlias={ALIAS}"));
    options.push(path_option("UserKnownHostsFile", known_hosts));
    options.extend(target.is_bulk.then(|| BULK_CIPHERS.into()));
    let runner = target.through.as_ref().zip(trust.through.as_ref());
    options.extend(runner.map(|(runner, trust)| proxy_option(runner, trust, known_hosts)));
    match expected {
        Some(key) => options.extend([
            "StrictHostKeyChecking=yes".into(),
            format!("HostKeyAlgorithms={}", key.algorithms()),
        ]),
        None => options.push("StrictHostKeyChecking=accept-new".into()),
    }
    Program::new("ssh")
        // The ssh that reaches a jump host inherits no BatchMode.
        .env("SSH_ASKPASS_REQUIRE", "never")
        .arg("-T")
        .args(options.iter().flat_map(|option| ["-o", option]))
        .args(target.arguments())
        .arg(if target.wants_root { REMOTE } else { REMOTE_AS_USER })
}

fn explain(target: &Target, trust: &Trust, stderr: &str) -> SshError {
    let lines = || stderr.lines().map(str::trim).filter(|line| !line.is_empty());
    let by_hand = target.by_hand();
    if stderr.contains("Host key verification failed") {
        let offered = lines().find(|line| line.starts_with("SHA256:"));
        let message = match offered {
            _ if stderr.contains("REVOKED HOST KEY") => format!(
                "{target} offers an SSH host key that is marked as revoked; give it a new one"
            ),
            Some(offered) if stderr.contains(ALIAS) => {
                return trust.refusal(target, offered.trim_end_matches('.'));
            }
            _ if let (Some(runner), Some(trust)) = (&target.through, &trust.through)
                && stderr.contains(RUNNER_ALIAS) =>
            {
                return trust.refusal(runner, offered.unwrap_or("another").trim_end_matches('.'));
            }
            _ => format!(
                "cannot reach {target}: the jump host's SSH key is unknown or has changed; check \
                 and accept it by running: {by_hand}"
            ),
        };
        return SshError::new(SshErrorKind::HostKey, message);
    }
    let is_denial = |line: &&str| {
        line.contains("Permission denied (") || line.contains("Too many authentication failures")
    };
    if let Some(line) = lines().find(is_denial) {
        let message = format!(
            "{target} refused the SSH login ({}); check ssh.user and ssh.identityFile in the site \
             file, or add the key to your agent, then try: {by_hand}",
            line.trim_end_matches('.')
        );
        return SshError::new(SshErrorKind::Denied, message);
    }
    // The first line has the cause; behind a jump host, the later ones only its consequences.
    let cause = lines().find(|line| !line.starts_with("Warning:"));
    let cause = cause.unwrap_or("the connection was closed");
    unreachable(target, cause.strip_prefix("ssh: ").unwrap_or(cause))
}

fn unreachable(target: &Target, cause: &str) -> SshError {
    let jump = match (&target.through, &target.jump_host) {
        (Some(_), _) => ", and the runner too,",
        (None, Some(_)) => ", and the jump host too,",
        (None, None) => "",
    };
    let message = format!(
        "cannot reach {target} over SSH: {cause}; check that it is up{jump} and try: {}",
        target.by_hand()
    );
    SshError::new(SshErrorKind::Unreachable, message)
}
