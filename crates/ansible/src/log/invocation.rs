//! How a run was started, as far as its log tells, and how to start it again for some hosts.

use super::{pattern, text};

const REMOVE_NODE: &str = "remove-node.yml";
/// The plays of `remove-node.yml` whose hosts are the nodes that go.
const REMOVING_PLAYS: [&str; 2] = ["Reset node", "Post node removal"];
/// Prefixes of play names, each with the only Kubespray playbook that has such a play.
const IDENTIFYING_PLAYS: [(&str, &str); 9] = [
    ("Target only workers to get kubelet installed", "scale.yml"),
    ("Download images to ansible host cache via first", "scale.yml"),
    ("Validate nodes for removal", REMOVE_NODE),
    ("Confirm node removal", REMOVE_NODE),
    ("Reset node", REMOVE_NODE),
    ("Prepare for etcd install", "cluster.yml"),
    ("Install Kubernetes nodes", "cluster.yml"),
    ("Prepare nodes for upgrade", "upgrade-cluster.yml"),
    ("Handle upgrades to", "upgrade-cluster.yml"),
];
const LONGEST_WORD: usize = 300;

#[derive(Debug, Default)]
pub struct Invocation {
    named: Option<String>,
    guessed: Option<&'static str>,
    inventories: Vec<String>,
    /// The value of `-e node=`.
    node: Option<String>,
}

impl Invocation {
    /// From a command line that a shell or a CI system has echoed. Other extra variables than
    /// `node` may be secrets, and are not kept.
    pub fn echoed(line: &str) -> Option<Self> {
        if line.starts_with([' ', '\t']) || line.len() > 4_096 {
            return None;
        }
        let program = pattern!(r"ansible-playbook\s").find(line)?;
        let lead = pattern!(
            r"^(?:.*[$#%>] |\++ |(?:##\[group\])?Run |\[command\])?(?:\w+=\S* |sudo |time )*(?:\S*/)?$"
        );
        if !lead.is_match(&line[..program.start()]) {
            return None;
        }
        let words = shlex::split(&line[program.end()..])?;
        let mut words = words.iter().map(|word| text::sanitized(word, LONGEST_WORD));
        let mut invocation = Self::default();
        while let Some(word) = words.next() {
            let (option, attached) = match word.split_once('=') {
                Some((option, value)) if option.starts_with("--") => (option, Some(value.into())),
                _ => (word.as_str(), None),
            };
            match option {
                "-i" | "--inventory" | "--inventory-file" => {
                    invocation.inventories.extend(attached.or_else(|| words.next()));
                }
                "-e" | "--extra-vars" => {
                    let variables = attached.or_else(|| words.next()).unwrap_or_default();
                    let node = pattern!(r#"(?:^|[ {"])node(?:=|": *")([\w.,-]+)(?:$|[ "])"#);
                    let node = node.captures(&variables).map(|found| found[1].to_owned());
                    invocation.node = node.or(invocation.node);
                }
                "--vault-password-file" | "--vault-id" => _ = attached.or_else(|| words.next()),
                _ if word.ends_with(".yml") || word.ends_with(".yaml") => {
                    invocation.named =
                        invocation.named.or((!word.starts_with('-')).then_some(word));
                }
                _ => {}
            }
        }
        Some(invocation)
    }

    /// A banner gives only the file's name, so the echoed path is kept where it agrees.
    pub fn name_playbook(&mut self, name: &str) {
        if !self.named.as_ref().is_some_and(|path| path.ends_with(name)) {
            self.named = Some(text::sanitized(name, LONGEST_WORD));
        }
    }

    pub fn note_retry_file(&mut self, path: &str) {
        let stem = path.rsplit('/').next().and_then(|name| name.strip_suffix(".retry"));
        if let (None, Some(stem)) = (&self.named, stem) {
            self.name_playbook(&format!("{stem}.yml"));
        }
    }

    /// Whether the play's hosts are being removed.
    pub fn note_play(&mut self, name: &str) -> bool {
        let told = IDENTIFYING_PLAYS.iter().find(|(start, _)| name.starts_with(start));
        self.guessed = told.map(|(_, playbook)| *playbook).or(self.guessed);
        REMOVING_PLAYS.contains(&name)
    }

    pub fn playbook(&self) -> Option<&str> {
        self.named.as_deref().or(self.guessed)
    }

    /// The `-i` options, with a word in capitals where the log does not tell.
    pub fn inventory(&self) -> String {
        let options = self.inventories.iter().map(|path| format!("-i {}", word(path)));
        let options = options.collect::<Vec<_>>().join(" ");
        if options.is_empty() { "-i INVENTORY".into() } else { options }
    }

    /// The playbook again, for these hosts only. `removing`: all are known to be leaving.
    pub fn again(&self, hosts: &[&str], removing: bool) -> String {
        let playbook = self.playbook().unwrap_or("PLAYBOOK");
        let scope = if playbook.ends_with(REMOVE_NODE) || playbook.ends_with("remove_node.yml") {
            // This playbook also visits hosts that stay. To name one of those would wipe it.
            let told = (removing && !hosts.is_empty()).then(|| hosts_pattern(hosts));
            let node = self.node.clone().or(told).unwrap_or_else(|| "NODE".into());
            format!("-e {}", word(&format!("node={node}")))
        } else if hosts.is_empty() {
            "--limit=HOSTS".into()
        } else {
            word(&format!("--limit={}", hosts_pattern(hosts)))
        };
        format!("ansible-playbook {} -b {} {scope}", self.inventory(), word(playbook))
    }
}

/// An Ansible pattern that matches these names and nothing else.
pub fn hosts_pattern(hosts: &[&str]) -> String {
    let plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    let exact = |host: &&str| match host.chars().all(plain) {
        true => (*host).to_owned(),
        false => format!("~^{}$", regex::escape(host).replace(',', r"\x2c").replace(':', r"\x3a")),
    };
    hosts.iter().map(exact).collect::<Vec<_>>().join(",")
}

/// The word as a shell needs it.
pub fn word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,@%+".contains(c);
    match word.strip_prefix("~/").unwrap_or(word).chars().all(plain) && !word.is_empty() {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
