//! Ways to look at etcd and at `doctor`, and a client that keeps writing.

#[expect(dead_code, reason = "the command line's tests use the rest")]
#[path = "../support/objects.rs"]
pub mod objects;

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use poolkeeper_lab::Lab;
use serde_json::Value;

use crate::world::{World, expect_words, items, text, until};

pub struct Writer {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Vec<String>>>,
}

impl Writer {
    pub fn start(world: &World) -> Self {
        let (lab, stop) = (Lab::open(world.lab.dir()).unwrap(), Arc::new(AtomicBool::new(false)));
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            let names = (0..).map(|number| format!("written-{}-{number}", std::process::id()));
            let is_acknowledged = |name: &String| {
                // A pace that leaves the processors to the cluster.
                std::thread::sleep(Duration::from_secs(1));
                let create = ["create", "configmap", name, "--request-timeout=5s"];
                lab.kubectl().args(create).output().unwrap().status.success()
            };
            names.take_while(|_| !stopped.load(Ordering::Relaxed)).filter(is_acknowledged).collect()
        });
        Self { stop, thread: Some(thread) }
    }

    pub fn expect_nothing_lost(mut self, world: &World) {
        self.stop.store(true, Ordering::Relaxed);
        let acknowledged = self.thread.take().unwrap().join().unwrap();
        let present = world.get("configmaps");
        let lost: Vec<_> =
            acknowledged.iter().filter(|name| !present.contains_key(*name)).collect();
        eprintln!("{} writes were acknowledged", acknowledged.len());
        assert!(acknowledged.len() > 30 && lost.is_empty(), "lost: {lost:?}");
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

impl World {
    /// The exit status, and the JSON.
    pub fn json(&self, line: &str) -> (i32, Value) {
        let output = self.command(line).arg("--output=json").output().unwrap();
        let result = serde_json::from_slice(&output.stdout);
        (output.status.code().unwrap(), result.unwrap_or_else(|_| panic!("{line}: {output:?}")))
    }

    /// Runs a guide's commands, and returns all that they said.
    #[track_caller]
    pub fn follow(&self, page: &str) -> String {
        let mut bash = self.lab.command("bash");
        bash.args(["-c", &crate::guide::script_of(page)]).current_dir(self.lab.dir());
        let output = bash.stdin(Stdio::null()).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        eprintln!("{said}");
        assert!(output.status.success(), "{page} has a wrong step");
        said
    }

    #[track_caller]
    pub fn expect_healthy(&self) {
        let mut last = Value::Null;
        // A static pod that was restarted a moment ago may not be ready yet.
        until("doctor find nothing", || {
            let (status, result) = self.json("doctor");
            if result["findings"] != last {
                last = result["findings"].clone();
                eprintln!("doctor: {last}");
            }
            status == 0 && items(&last).is_empty()
        });
    }

    /// Sees that the plan has exactly these causes and repairs, and then carries it out.
    #[track_caller]
    pub fn rejoin(&self, words: &str, causes: &[&str], repairs: &[&str]) -> String {
        let (_, plan) = self.json(&format!("node rejoin {words} --dry-run"));
        let mut found: Vec<&str> =
            items(&plan["findings"]).iter().map(|finding| text(&finding["kind"])).collect();
        found.retain(|kind| *kind != "not-ours");
        found.sort_unstable();
        found.dedup();
        assert_eq!(found, causes, "{plan:#}");
        assert_eq!(items(&plan["repairs"]), repairs, "{plan:#}");
        let said = self.change_within("30m", &format!("node rejoin {words}"), 0);
        expect_words(&said, &["proven and Ready"]);
        said
    }

    /// As etcd's own client prints it, on that Node.
    pub fn etcdctl(&self, node: &str, words: &str) -> Result<String, String> {
        let line = format!(
            "if [ -e /etc/etcd.env ]; then etcdctl.sh {words}; else cd /etc/kubernetes/pki/etcd && \
             /proc/$(pgrep -x etcd)/root/usr/local/bin/etcdctl --cacert ca.crt --cert peer.crt --key peer.key {words}; fi"
        );
        self.lab.shell(node, &line).map_err(|error| format!("{error:#}"))
    }

    /// The members are these, all started and healthy, and none a learner.
    #[track_caller]
    pub fn expect_members(&self, on: &str, names: &[&str]) {
        let list = self.etcdctl(on, "member list").unwrap();
        let fields = |line| -> Vec<&str> { str::split(line, ", ").collect() };
        let mut members: Vec<_> =
            list.lines().map(fields).map(|row| (row[2], row[1], row[5])).collect();
        members.sort_unstable();
        assert_eq!(
            members,
            names.iter().map(|name| (*name, "started", "false")).collect::<Vec<_>>()
        );
        until("every member healthy", || self.etcdctl(on, "endpoint health --cluster").is_ok());
    }

    pub fn edit_site(&self, from: &str, to: &str) {
        let site = std::fs::read_to_string(self.lab.site()).unwrap();
        assert!(site.contains(from), "{site}");
        std::fs::write(self.lab.site(), site.replace(from, to)).unwrap();
    }

    pub fn fingerprint(&self, host: &str) -> String {
        self.shell(host, "ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub | cut -d ' ' -f 2")
    }

    pub fn await_api(&self) {
        let ready = ["get", "--raw=/readyz", "--request-timeout=5s"];
        until("the API server", || {
            self.lab.kubectl().args(ready).output().unwrap().status.success()
        });
    }
}
