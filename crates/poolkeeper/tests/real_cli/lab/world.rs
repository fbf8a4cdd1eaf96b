//! The lab, as the scenarios drive and observe it. What they check is read with kubectl and SSH.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use poolkeeper_lab::Lab;
use serde_json::Value;

pub use crate::support::objects::{is_ready, items, name, text};

const LONG_WAIT: Duration = Duration::from_secs(30);

pub struct World {
    pub lab: Lab,
}

pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(240), "never saw {what}");
        // Each look starts kubectl or ssh, so a long wait looks less often.
        std::thread::sleep(Duration::from_millis(200) + started.elapsed().min(LONG_WAIT) / 50);
    }
}

#[track_caller]
pub fn expect_words(said: &str, words: &[&str]) {
    for words in words {
        assert!(said.contains(words), "{words:?} is not in:\n{said}");
    }
}

/// As `KEY=VALUE:EFFECT`, without those that Kubernetes sets and removes by itself.
pub fn taints(node: &Value) -> Vec<String> {
    let all = items(&node["spec"]["taints"]).iter().map(|taint| {
        format!("{}={}:{}", text(&taint["key"]), text(&taint["value"]), text(&taint["effect"]))
    });
    all.filter(|taint| !taint.starts_with("node.kubernetes.io/")).collect()
}

impl World {
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.lab.poolkeeper();
        command.args(line.split(' ')).current_dir(self.lab.dir()).stdin(Stdio::null());
        // A joiner builds its virtual environment there.
        command.env("XDG_CACHE_HOME", self.lab.dir().join("cache"));
        command
    }

    /// Runs a changing command, expects this exit status, and returns all that it said.
    #[track_caller]
    pub fn change(&self, line: &str, status: i32) -> String {
        self.change_within("10m", line, status)
    }

    #[track_caller]
    pub fn change_within(&self, limit: &str, line: &str, status: i32) -> String {
        let output = self.command(line).args(["--yes", "--timeout", limit]).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        eprintln!("$ poolkeeper {line}\n{said}");
        assert_eq!(output.status.code(), Some(status), "poolkeeper {line}");
        said
    }

    /// Runs a changing command until it says this, and kills it there.
    pub fn kill_at(&self, line: &str, words: [&str; 2]) {
        let mut running = self.command(line).arg("--yes").stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(running.stderr.take().unwrap()).lines().map(Result::unwrap);
        let has_come = lines.any(|line| {
            eprintln!("{line}");
            words.iter().all(|words| line.contains(words))
        });
        running.kill().unwrap();
        running.wait().unwrap();
        assert!(has_come, "poolkeeper {line} ended before it said {words:?}");
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        printed(self.lab.kubectl().args(line.split(' ')))
    }

    #[track_caller]
    pub fn create(&self, manifest: &str) {
        let file = self.lab.dir().join("manifest.yaml");
        std::fs::write(&file, manifest).unwrap();
        printed(self.lab.kubectl().args(["create", "-f"]).arg(file));
    }

    /// What `kubectl get` lists, by name.
    #[track_caller]
    pub fn get(&self, what: &str) -> BTreeMap<String, Value> {
        let list: Value =
            serde_json::from_str(&self.kubectl(&format!("get {what} --output=json"))).unwrap();
        items(&list["items"]).iter().map(|item| (name(item).to_owned(), item.clone())).collect()
    }

    pub fn nodes_of(&self, pool: &str) -> BTreeMap<String, Value> {
        self.get(&format!("nodes --selector=poolkeeper.dev/pool={pool}"))
    }

    /// The names of the hosts that these Nodes run on, sorted.
    pub fn hosts_of(&self, nodes: &BTreeMap<String, Value>) -> Vec<String> {
        let host = |node: &Value| {
            let mut addresses = items(&node["status"]["addresses"]).iter();
            let own = addresses.find(|address| address["type"] == "InternalIP").unwrap();
            self.lab.host(text(&own["address"])).unwrap().name()
        };
        let mut hosts: Vec<_> = nodes.values().map(host).collect();
        hosts.sort();
        hosts
    }

    /// As the running kubelet reports it.
    pub fn kubelet_settings(&self, node: &str) -> Value {
        let answer = self.kubectl(&format!("get --raw /api/v1/nodes/{node}/proxy/configz"));
        serde_json::from_str::<Value>(&answer).unwrap()["kubeletconfig"].take()
    }

    pub fn tokens(&self) -> Vec<String> {
        let only = "--field-selector=type=bootstrap.kubernetes.io/token";
        self.get(&format!("secrets --namespace=kube-system {only}")).into_keys().collect()
    }

    #[track_caller]
    pub fn shell(&self, host: &str, line: &str) -> String {
        self.lab.shell(host, line).unwrap().trim_end().to_owned()
    }

    /// The pool's Nodes are Ready on exactly these hosts, and no longer held back for their proof.
    #[track_caller]
    pub fn expect_pool_on(&self, pool: &str, hosts: &[&str]) -> BTreeMap<String, Value> {
        let nodes = self.nodes_of(pool);
        assert_eq!(self.hosts_of(&nodes), hosts);
        for (name, node) in &nodes {
            assert!(is_ready(node), "{name} is not Ready");
            assert!(node["spec"]["unschedulable"].is_null(), "{name} is cordoned");
            let held = taints(node).iter().any(|taint| taint.starts_with("poolkeeper.dev/"));
            assert!(!held, "{name} still has its start-up taint");
        }
        nodes
    }

    /// The host is up, runs no kubelet or pod, and holds no claim or credential.
    #[track_caller]
    pub fn expect_free(&self, host: &str) {
        let traces = "ls -d /var/lib/poolkeeper/claim /var/lib/poolkeeper/node \
            /etc/kubernetes/kubelet.conf /var/lib/kubelet/pki/* 2>/dev/null
            grep -hxE 'kubelet|kube-proxy|pause|httpd' /proc/[0-9]*/comm 2>/dev/null; true";
        assert_eq!(self.shell(host, traces), "", "on {host}");
    }

    /// No work, token or probe pod is left, and each Node has its record.
    #[track_caller]
    pub fn expect_settled(&self) {
        printed(&mut self.command("plan --exit-code"));
        assert_eq!(self.tokens(), [""; 0]);
        let names = |what| Vec::from_iter(self.get(what).into_keys());
        assert_eq!(names("pods --all-namespaces --selector=poolkeeper.dev/probe"), [""; 0]);
        assert_eq!(names("machines.poolkeeper.dev"), names("nodes"));
    }
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}
