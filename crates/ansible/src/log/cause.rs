//! The likely cause of a failure, from the words of Kubespray, kubeadm, etcd, ssh and the like.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    MissingFacts,
    AnsibleVersion,
    Download,
    Checksum,
    PackageLock,
    StaleEtcdMember,
    ExistingNode,
    Certificates,
    BlockedDrain,
    JoinToken,
    Leftovers,
    ApiServer,
    Sudo,
    DiskFull,
    HostKey,
    Login,
    Network,
}

const ANY: &str = "";
const DOWNLOAD_TASK: &str = r"download_(file|container)|download item|\bdownload |pull.* image";

/// A cause, a pattern for the task's name and one for what it said. The first rule that fits wins,
/// so those that go by the name alone, as a task under `no_log` needs, come last.
const RULES: [(Cause, &str, &str); 22] = [
    (
        Cause::Sudo,
        ANY,
        r"(missing|incorrect) sudo password|sudo: a password is required|not in the sudoers|waiting for privilege escalation",
    ),
    (Cause::DiskFull, ANY, r"no space left on device"),
    (
        Cause::AnsibleVersion,
        ANY,
        r"ansible must be (between|[0-9])|python netaddr is not present|jinja version is too old|couldn't resolve module/action|no filter named|could not load .(ansible\.utils\.)?ipaddr|does not support ansible version|ansible requires python|ansible\.builtin\.include has been removed",
    ),
    (
        Cause::MissingFacts,
        ANY,
        r"populated facts cache|has no attribute .{1,2}(ansible_(default_ipv|all_ipv|hostname|fqdn|facts|os_family|distribution|architecture)|main_(access_)?ip)|'ansible_(default_ipv[46]|hostname|os_family|distribution\w*|architecture)' is undefined",
    ),
    (
        Cause::BlockedDrain,
        ANY,
        r"cannot evict pod|disruption ?budget|error when evicting pod|unable to drain node|failed to drain node|drain did not complete|pending pods in node|cannot delete (pods|daemonset-managed)",
    ),
    (Cause::ExistingNode, ANY, r"a node with name .* already exists|nodes? \S+ already exists"),
    (
        Cause::PackageLock,
        ANY,
        r"could not get lock|unable to acquire the dpkg|(unable|failed) to lock (apt|directory|the admin)|/var/lib/dpkg/lock|yum lock|holding the (yum|dnf) lock|transaction lock|system management is locked|waiting for process with pid",
    ),
    (
        Cause::Checksum,
        ANY,
        r"checksum for .* did not match|checksum mismatch|hash sum mismatch|unable to find a checksum|the checksum (parameter|format)",
    ),
    (Cause::Download, DOWNLOAD_TASK, r"certificate|x509"),
    (
        Cause::Download,
        ANY,
        r"failed to (pull|fetch|download) |errimagepull|error imagepull|toomanyrequests|failed to resolve reference",
    ),
    (
        Cause::Certificates,
        ANY,
        r"x509:|certificate has expired|certificate[ _]verify[ _]failed|tls: (bad|expired|unknown|failed to verify) certificate|none of the public keys .* are pinned|error downloading certs|kubeadm-certs. (was )?not found|\.(pem|crt|key)\b.{0,40}(no such file|does not exist|not found)",
    ),
    (
        Cause::StaleEtcdMember,
        ANY,
        r"unhealthy cluster|peer urls? already exists|etcd cluster is not healthy|phase check-etcd|has already been bootstrapped|member count is unequal|not enough started members|too many learner members|cluster id mismatch|etcdserver: member",
    ),
    (
        Cause::JoinToken,
        ANY,
        r"could not find a jws signature|token id .* is invalid|token .*has expired",
    ),
    (Cause::Leftovers, ANY, r"error (fileavailable|diravailable|port-\d+)"),
    (
        Cause::Certificates,
        r"certificate|\bcerts\b|gen_certs",
        r"no such file or directory|could not find|does not exist",
    ),
    (Cause::Download, DOWNLOAD_TASK, ANY),
    (
        Cause::ApiServer,
        ANY,
        r"connection to the server .* was refused|unable to connect to the server|:6443.{0,80}(refused|timeout|no route)|couldn't validate the identity of the api server",
    ),
    (Cause::ApiServer, r"wait for (the )?(kube-)?api ?server", ANY),
    (Cause::AnsibleVersion, r"check .*ansible version", ANY),
    (Cause::MissingFacts, r"does not have a fact cache", ANY),
    (Cause::BlockedDrain, r"\bdrain node", ANY),
    (Cause::StaleEtcdMember, r"add member to etcd|etcd.* cluster is healthy", ANY),
];

impl Cause {
    pub(super) fn of(task: &str, said: &str) -> Option<Self> {
        fn set(patterns: [&str; RULES.len()]) -> RegexSet {
            let mut set = RegexSetBuilder::new(patterns);
            set.unicode(false).case_insensitive(true).build().expect("valid patterns")
        }
        static TASKS: LazyLock<RegexSet> = LazyLock::new(|| set(RULES.map(|rule| rule.1)));
        static WORDS: LazyLock<RegexSet> = LazyLock::new(|| set(RULES.map(|rule| rule.2)));
        let (tasks, words) = (TASKS.matches(task.as_bytes()), WORDS.matches(said.as_bytes()));
        words.iter().find(|rule| tasks.matched(*rule)).map(|rule| RULES[rule].0)
    }

    pub(super) fn of_unreachable(said: &str) -> Self {
        let says = |words: &[&str]| words.iter().any(|words| said.contains(words));
        if says(&["Host key verification failed", "HOST IDENTIFICATION HAS CHANGED"]) {
            Self::HostKey
        } else if says(&["No space left on device"]) {
            Self::DiskFull
        } else if says(&["Permission denied", "incorrect password", "Too many authentication"]) {
            Self::Login
        } else {
            Self::Network
        }
    }

    /// Kubespray checks these once, on one host, and ends the run for all.
    pub(super) fn stops_every_host(self) -> bool {
        self == Self::AnsibleVersion
    }

    /// What is probably the matter.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::MissingFacts => {
                "facts are missing: a limited run takes those of the other hosts from the fact cache"
            }
            Self::AnsibleVersion => {
                "the wrong Ansible version, or one without the collections and Python packages that the playbooks need"
            }
            Self::Download => {
                "a download failed: the host cannot reach the server, or the file's checksum is wrong"
            }
            Self::Checksum => "a download does not have the expected checksum",
            Self::PackageLock => {
                "another program holds the package manager's lock, often unattended-upgrades on a new machine"
            }
            Self::StaleEtcdMember => {
                "etcd is unhealthy, most often because it still lists a stale member that is gone"
            }
            Self::ExistingNode => "the cluster already has a Node of that name",
            Self::Certificates => {
                "a certificate is missing, has expired, or comes from another authority"
            }
            Self::BlockedDrain => {
                "the drain is blocked, most often by a PodDisruptionBudget that allows no eviction"
            }
            Self::JoinToken => "the join token has expired or was deleted",
            Self::Leftovers => "the host still has the files or processes of an earlier join",
            Self::ApiServer => "the API server does not answer",
            Self::Sudo => "the SSH user cannot use sudo without a password",
            Self::DiskFull => "a disk is full",
            Self::HostKey => "its SSH host key is not the known one",
            Self::Login => "it answers, but refuses the SSH user or key",
            Self::Network => {
                "a network matter, not the playbook's: the host is down, or SSH does not get through to it"
            }
        }
    }

    /// What to fix before the playbook runs again.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::MissingFacts => {
                "gather the facts of every host, with no limit; a dead host must come back or leave the inventory first"
            }
            Self::AnsibleVersion => {
                "use a virtual environment made from the checkout's requirements.txt"
            }
            Self::Download => {
                "check the host's DNS, proxy and mirror, and the version's checksum; unsafe_show_logs: true makes Kubespray show the reason"
            }
            Self::Checksum => {
                "check that the mirror or proxy serves the real file, and that no variable overrides the version without its checksum"
            }
            Self::PackageLock => "wait for that program to finish, and do not delete the lock",
            Self::StaleEtcdMember => {
                "list etcd's members, and remove one only if its host is gone for good"
            }
            Self::ExistingNode => {
                "if that Node's machine is gone, delete the Node; otherwise give this host another name"
            }
            Self::Certificates => {
                "check the host's clock and the certificates' dates, and include the first etcd and control-plane hosts, which hand them out"
            }
            Self::BlockedDrain => {
                "find the budget that allows 0 disruptions, then add a replica, fix its unready pods or relax it"
            }
            Self::JoinToken => {
                "unset kubeadm_token, so that a new one is made, and check the host's clock"
            }
            Self::Leftovers => {
                "make sure that it is no node of another cluster, then reset it with kubeadm reset"
            }
            Self::ApiServer => {
                "check the control plane's kubelet and API server, and the load balancer before them"
            }
            Self::Sudo => "give that user sudo without a password, or set ansible_become_password",
            Self::DiskFull => "free some space, or use a larger disk",
            Self::HostKey => {
                "if the machine was rebuilt, forget the old key; if not, find out who answers at its address"
            }
            Self::Login => "check the user, the key file and the host's authorized_keys",
            Self::Network => "check that it is up, and its address, sshd, firewall and jump host",
        }
    }
}
