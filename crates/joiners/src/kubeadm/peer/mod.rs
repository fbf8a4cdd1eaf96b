//! Makes a new control-plane host like a healthy peer.
//!
//! kubeadm brings only the CAs, and what the cluster's configuration says. The rest of what a peer
//! has is carried over before the join: hand edits as kubeadm patches, the files that they name,
//! encrypted for the new host alone, and the other static pods.

mod manifests;

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolkeeper_exec::{Output, Script, Session, Ssh, is_plain_word};
use poolkeeper_model::{Failure, Peers, names};
use serde_json::Value;

use self::manifests::{Identity, is_within, mounts};
pub(crate) use self::manifests::{Manifests, words};
use crate::host::{LOCK_WAIT, Subject, control_plane_script};

pub(crate) const STOCK: &str = include_str!("../scripts/stock.sh");
/// As `common.sh` has them.
pub(super) const PATCHES: &str = "/var/lib/poolkeeper/patches";
const LATER_PODS: &str = "/var/lib/poolkeeper/static-pods";
const MANIFESTS: &str = "/etc/kubernetes/manifests";

const LIMIT: Duration = LOCK_WAIT.saturating_add(Duration::from_secs(120));
/// Encrypted and encoded, the carried files must fit into a script's output.
const MOST_BYTES: u64 = 160 << 10;
/// Where operators keep the patches that they give `kubeadm upgrade`.
const PATCH_FOLDERS: [&str; 2] = ["/etc/kubernetes/patches", "/etc/kubernetes/kubeadm-patches"];
/// What kubeadm makes or brings for each host, and what any system has, as a pattern for grep.
const OWN_FILES: &str = r"^/etc/kubernetes/(manifests/|tmp/|(admin|super-admin|kubelet|controller-manager|scheduler)\.conf$|pki/(etcd/|(ca|sa|apiserver|apiserver-kubelet-client|apiserver-etcd-client|front-proxy-ca|front-proxy-client)\.(crt|key|pub)$))|^/etc/(ssl/certs/ca-certificates\.crt|pki/tls/certs/ca-bundle\.crt|hosts|resolv\.conf)$|^/(dev|proc|sys|var/log)/";

/// A control-plane host, as far as a new one must be like it.
pub(super) struct Peer {
    session: Session,
    manifests: Manifests,
    files: Vec<String>,
    /// Those that a static pod serves.
    served_sockets: Vec<String>,
    /// What cannot be carried, so that the new host must have it: a kind, and a name.
    needs: Vec<(&'static str, String)>,
}

fn lines<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!("{}\n", item.as_ref())).collect()
}

async fn run(session: &mut Session, script: &Script, doing: &str) -> Result<Output, Failure> {
    let output = session.run(script, LIMIT).await?;
    output.or_fail(4, |said| Failure::blocked(format!("cannot {doing} on {session}: {said}")))
}

/// The kubelet, too, passes over a file that is no pod.
pub(crate) fn pods_told(output: &Output, key: &str) -> BTreeMap<String, Value> {
    let read = |(text, file): (&str, &str)| {
        let pod: Value = serde_saphyr::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok()?;
        (pod["kind"] == "Pod").then(|| (file.to_owned(), pod))
    };
    output.told_pairs(key).filter_map(read).collect()
}

impl Manifests {
    pub fn told(output: &Output) -> Self {
        let told = |key| output.fact(key).unwrap_or_default().to_owned();
        Self {
            host: Identity { name: told("name"), address: told("address") },
            actual: pods_told(output, "manifest"),
            stock: pods_told(output, "stock"),
        }
    }

    pub fn unreadable(&self) -> Option<String> {
        let file = self.stock.keys().find(|file| !self.actual.contains_key(*file))?;
        Some(format!("{MANIFESTS}/{file} is missing or cannot be read as a pod; fix it"))
    }
}

impl Peer {
    /// The first that answers. Changes nothing.
    pub async fn among(ssh: &Ssh, peers: &Peers) -> Result<Self, Failure> {
        let mut failure = Failure::blocked("no control-plane host has a ready API server");
        for host in &peers.hosts {
            match ssh.connect(host).await {
                Ok(session) => return Self::read(session, &peers.configuration).await,
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }

    async fn read(mut session: Session, configuration: &str) -> Result<Self, Failure> {
        let asking = control_plane_script(&[STOCK, include_str!("../scripts/peer_manifests.sh")])
            .with("CONFIGURATION", configuration);
        let output = run(&mut session, &asking, "compare the static pods with kubeadm's").await?;
        let manifests = Manifests::told(&output);
        if let Some(problem) = manifests.unreadable() {
            return Err(Failure::blocked(format!("on {session}, {problem}")));
        }
        let services = output.told("service").map(|unit| ("service", unit.to_owned()));
        let interfaces = manifests.interfaces().map(|name| ("interface", name.to_owned()));
        let needs = services.chain(interfaces).collect();
        let mut peer =
            Self { session, manifests, files: Vec::new(), served_sockets: Vec::new(), needs };
        peer.find_files().await?;
        Ok(peer)
    }

    /// Lists the files to carry over. Given the new host's `seal`, the peer also encrypts them for
    /// it.
    async fn ask_for_files(&mut self, seal: &str) -> Result<Output, Failure> {
        let manifests = &self.manifests;
        let mounts = manifests.mounts().into_iter();
        let mounts = mounts.map(|mount| format!("{} {}", mount.inside, mount.on_host));
        let mounts =
            mounts.filter(|pair| pair.split(' ').filter(|path| path.len() > 1).count() == 2);
        let folders = manifests.whole_folders().into_iter().chain(PATCH_FOLDERS.map(String::from));
        let asking = control_plane_script(&[include_str!("../scripts/peer_files.sh")])
            .with("PATHS", lines(manifests.named_files()))
            .with("FOLDERS", lines(folders))
            .with("MOUNTS", lines(mounts))
            .with("OWN_FILES", OWN_FILES)
            .with("ADDRESS", &manifests.host.address)
            .with("SEAL", seal);
        run(&mut self.session, &asking, "gather the control plane's files").await
    }

    async fn find_files(&mut self) -> Result<(), Failure> {
        let output = self.ask_for_files("").await?;
        let files = output.told_pairs("file");
        let (sizes, files): (Vec<u64>, Vec<String>) =
            files.map(|(size, path)| (size.parse().unwrap_or(0), path.to_owned())).unzip();
        if sizes.iter().sum::<u64>() > MOST_BYTES {
            let largest = sizes.iter().zip(&files).max().map_or("", |(_, path)| path.as_str());
            return Err(Failure::blocked(format!(
                "the files that the static pods of {} mount are more than {} KiB, which is too much \
                 for settings; the largest is {largest}",
                self.manifests.host.name,
                MOST_BYTES >> 10
            )));
        }
        self.files = files;
        self.needs.extend(output.told("bound").map(|path| ("file", path.to_owned())));
        for socket in output.told("socket").map(str::to_owned) {
            match self.manifests.other_pods().any(|(_, pod)| serves(pod, &socket)) {
                true => self.served_sockets.push(socket),
                false => self.needs.push(("socket", socket)),
            }
        }
        Ok(())
    }

    /// What a new host gets from it, a line each.
    pub fn carried(&self) -> Vec<String> {
        let pods: Vec<&String> = self.manifests.other_pods().map(|(file, _)| file).collect();
        let files = (!self.files.is_empty())
            .then(|| format!("sealed: {}", names::some_of(&self.files, 12)));
        let pods =
            (!pods.is_empty()).then(|| format!("the static pod {}", names::some_of(&pods, 12)));
        let all = self.manifests.differences().into_iter().chain(files).chain(pods);
        all.map(|what| format!("from {}, {what}", self.manifests.host.name)).collect()
    }

    /// What a new host must have by itself, a line each.
    pub fn needed(&self) -> Vec<String> {
        let needs = self.needs.iter().map(|(kind, name)| self.describe(kind, name));
        needs.map(|what| format!("a new host must have {what}")).collect()
    }

    fn describe(&self, kind: &str, name: &str) -> String {
        let peer = &self.manifests.host.name;
        match kind {
            "service" => format!("{name} running as a service, as on {peer}"),
            "interface" => format!("the network interface {name}, which kube-vip uses on {peer}"),
            "socket" => format!("the service behind the socket {name}, as on {peer}"),
            _ => format!("its own {name}, since the one on {peer} has that host's address in it"),
        }
    }

    /// Fails if the host lacks what cannot be carried. Unless it `seals`, it changes nothing.
    pub async fn check(&self, newcomer: &mut Session, seals: bool) -> Result<Output, Failure> {
        let needs = self.needs.iter().map(|(kind, name)| format!("{kind} {name}"));
        let asking = control_plane_script(&[include_str!("../scripts/newcomer.sh")])
            .with("NEEDS", lines(needs))
            .with_flag("SEALS", seals && !self.files.is_empty());
        let output = run(newcomer, &asking, "look for what the control plane needs").await?;
        let lacking = output.told_pairs("lacks");
        let lacking: Vec<String> = lacking.map(|(kind, name)| self.describe(kind, name)).collect();
        if lacking.is_empty() {
            return Ok(output);
        }
        Err(Failure::blocked(format!(
            "{newcomer} lacks what poolkeeper cannot carry over, so etcd is left as it is: {}; set \
             that up there, and try again",
            lacking.join("; ")
        )))
    }

    /// Returns the address that the new host was given its manifests for.
    pub async fn give(
        &mut self,
        newcomer: &mut Session,
        subject: &Subject,
        name: &str,
        address: Option<&str>,
    ) -> Result<String, Failure> {
        // Its SSH host key must be pinned before any secret is fetched from it.
        self.session.pin()?;
        let found = self.check(newcomer, true).await?;
        let is_same_family =
            |own: &&str| own.contains(':') == self.manifests.host.address.contains(':');
        let Some(address) = address.or_else(|| found.told("address").find(is_same_family)) else {
            return Err(Failure::blocked(format!(
                "{newcomer} has no default route; give it a nodeAddress in the site file"
            )));
        };
        let new = Identity { name: name.into(), address: address.into() };
        let sealed = match found.fact("seal") {
            Some(seal) => {
                self.ask_for_files(seal).await?.fact("sealed").unwrap_or_default().to_owned()
            }
            None => String::new(),
        };

        let patches = self.manifests.patches_for(&new).into_iter();
        let patches = patches.map(|(file, patch)| (format!("{PATCHES}/{file}"), patch));
        let pods = self.manifests.other_pods().enumerate().map(|(number, (file, pod))| {
            // The API server needs a KMS plugin to start. kube-vip must not take its address before then.
            let comes_first = self.served_sockets.iter().any(|socket| serves(pod, socket));
            let folder = if comes_first { MANIFESTS } else { LATER_PODS };
            let file =
                if is_plain_word(file) { file.clone() } else { format!("pod-{number}.yaml") };
            (format!("{folder}/{file}"), self.manifests.pod_for(pod, &new))
        });
        let written = patches.chain(pods).map(|(path, value)| {
            let text = serde_saphyr::to_string(&value).ok().filter(|_| !path.ends_with(".json"));
            format!("{} {path}", BASE64_STANDARD.encode(text.unwrap_or_else(|| value.to_string())))
        });
        let giving = subject
            .script(&[include_str!("../scripts/receive.sh")])
            .with("SEALED", sealed)
            .with("WRITTEN", lines(written))
            .with("FOLDERS", lines(self.manifests.folders_to_make()));
        run(newcomer, &giving, "put the control plane's files in place").await?;
        Ok(new.address)
    }
}

fn serves(pod: &Value, socket: &str) -> bool {
    mounts(pod).iter().any(|mount| mount.is_dedicated() && is_within(socket, &mount.on_host))
}
