//! What is wrong with a host itself. Each problem is one line, with its remedy.

use poolkeeper_model::{Disk, Version};

use super::Config;
use super::facts::{Facts, State};
use crate::host::other_node;

const LEAST_MEMORY_MIB: u64 = 700;
/// Well inside the five minutes by which Kubernetes backdates the certificates that it signs.
const MOST_CLOCK_SECONDS: u64 = 60;
const NO_CGROUP_V1: Version = Version::new(1, 35, 0);

pub(super) fn problems(facts: &Facts, config: &Config, kubelet: Version, api: &str) -> Vec<String> {
    let checks = [
        system(facts),
        processor(facts),
        cgroups(facts, config, kubelet),
        memory(facts),
        swap(facts, config),
        facts.disks.iter().find_map(Disk::shortage),
        clock(facts),
        route(facts, api),
        occupant(facts),
    ];
    checks.into_iter().flatten().collect()
}

fn system(facts: &Facts) -> Option<String> {
    let system = if facts.system.is_empty() { &facts.kernel } else { &facts.system };
    (facts.kernel != "Linux" || !facts.has("systemd")).then(|| {
        format!("it runs {system} without systemd; use Debian, Ubuntu or one of the RHEL family")
    })
}

fn processor(facts: &Facts) -> Option<String> {
    facts.arch().is_none().then(|| {
        format!("Kubernetes is not released for {}; use an x86-64 or arm64 host", facts.machine)
    })
}

fn cgroups(facts: &Facts, config: &Config, kubelet: Version) -> Option<String> {
    let refused = kubelet >= NO_CGROUP_V1 && !config.ignores("SystemVerification");
    (refused && !facts.has("cgroup2")).then(|| {
        format!(
            "it uses cgroup v1, which kubelet {kubelet} refuses; boot it with \
             systemd.unified_cgroup_hierarchy=1"
        )
    })
}

fn memory(facts: &Facts) -> Option<String> {
    let mib = facts.memory_kib? / 1024;
    (mib < LEAST_MEMORY_MIB)
        .then(|| format!("it has {mib} MiB of memory; give it at least {LEAST_MEMORY_MIB} MiB"))
}

fn swap(facts: &Facts, config: &Config) -> Option<String> {
    (facts.swap_kib > 0 && config.allow_swap != Some(true)).then(|| {
        format!(
            "it has {} MiB of swap on, which stops the kubelet; run `sudo swapoff -a` and take it \
             out of /etc/fstab, or set allowSwap if the cluster's kubelets allow it",
            facts.swap_kib.div_ceil(1024)
        )
    })
}

fn clock(facts: &Facts) -> Option<String> {
    let seconds = facts.clock_ahead_seconds.unsigned_abs();
    let side = if facts.clock_ahead_seconds > 0 { "ahead of" } else { "behind" };
    (seconds > MOST_CLOCK_SECONDS).then(|| {
        format!(
            "its clock is {seconds} s {side} this machine's; on the one that is wrong, run \
             `sudo timedatectl set-ntp true`"
        )
    })
}

fn route(facts: &Facts, api: &str) -> Option<String> {
    let cause = facts.unroutable.as_ref()?;
    Some(format!(
        "it cannot reach the API server at {api} ({cause}); check its DNS, routes and firewall"
    ))
}

fn occupant(facts: &Facts) -> Option<String> {
    let reset = "`sudo kubeadm reset -f; sudo rm -f /var/lib/poolkeeper/node`";
    match &facts.state {
        State::Other(name) => Some(format!(
            "it is already {}; use another host, or remove that node from its cluster and run {reset}",
            other_node(name)
        )),
        State::Leftovers => Some(
            "/etc/kubernetes holds credentials from an earlier join; run `sudo kubeadm reset -f`"
                .into(),
        ),
        State::Unused | State::Begun | State::Joined => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_well_host_has_no_problem() {
        let found = problems(&Facts::bare(), &Config::default(), NO_CGROUP_V1, "api:6443");
        assert_eq!(found, [""; 0]);
    }

    #[test]
    fn every_problem_is_reported_with_a_remedy() {
        let facts = Facts {
            machine: "armv7l".into(),
            present: Default::default(),
            memory_kib: Some(480 << 10),
            swap_kib: 2 << 20,
            clock_ahead_seconds: -400,
            unroutable: Some("Connection refused".into()),
            state: State::Other("db-01".into()),
            ..Facts::bare()
        };
        let found = problems(&facts, &Config::default(), NO_CGROUP_V1, "api:6443");
        let causes: Vec<_> = found.iter().map(|line| line.split_once("; ").unwrap().0).collect();
        assert_eq!(
            causes,
            [
                "it runs Debian GNU/Linux 12 without systemd",
                "Kubernetes is not released for armv7l",
                "it uses cgroup v1, which kubelet 1.35.0 refuses",
                "it has 480 MiB of memory",
                "it has 2048 MiB of swap on, which stops the kubelet",
                "its clock is 400 s behind this machine's",
                "it cannot reach the API server at api:6443 (Connection refused)",
                "it is already another node (db-01)",
            ]
        );
    }
}
