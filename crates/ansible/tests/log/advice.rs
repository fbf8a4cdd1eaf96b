//! Causes, and the commands to run next.

use poolkeeper_ansible::log::{Cause, Outcome};

use crate::{diagnose, failing, fatal, play, recap, task};

#[test]
fn each_cause_is_known_by_its_words() {
    let join = "kubernetes/kubeadm : Join to cluster if needed";
    let download = "download : Download_file | Download item";
    for (name, said, cause) in [
        (
            "Stop if any host not in '--limit' does not have a fact cache",
            "Assertion failed",
            Cause::MissingFacts,
        ),
        (
            "Hosts",
            "'HostVarsVars object' has no attribute 'ansible_default_ipv4'",
            Cause::MissingFacts,
        ),
        ("Check 2.17.3 <= Ansible version < 2.18.0", "Assertion failed", Cause::AnsibleVersion),
        (download, "Request failed: <urlopen error timed out>", Cause::Download),
        (download, "[SSL: CERTIFICATE_VERIFY_FAILED]", Cause::Download),
        (download, "The checksum for /tmp/runc did not match 12; it was 34.", Cause::Checksum),
        (download, "[Errno 28] No space left on device", Cause::DiskFull),
        (
            "Manage packages",
            "E: Could not get lock /var/lib/dpkg/lock-frontend",
            Cause::PackageLock,
        ),
        (
            "Join Member | Add member",
            "Error: etcdserver: unhealthy cluster",
            Cause::StaleEtcdMember,
        ),
        (
            join,
            "error execution phase check-etcd: context deadline exceeded",
            Cause::StaleEtcdMember,
        ),
        (
            join,
            "a Node with name \"web\" and status \"Ready\" already exists in the cluster",
            Cause::ExistingNode,
        ),
        (join, "x509: certificate has expired or is not yet valid", Cause::Certificates),
        (join, "could not find a JWS signature in the cluster-info ConfigMap", Cause::JoinToken),
        (
            join,
            "[ERROR FileAvailable--etc-kubernetes-pki-ca.crt]: it already exists",
            Cause::Leftovers,
        ),
        (
            "Evict",
            "Cannot evict pod as it would violate the pod's disruption budget.",
            Cause::BlockedDrain,
        ),
        ("Drain node", "The connection to the server 192.0.2.1:6443 was refused", Cause::ApiServer),
        (download, "Missing sudo password", Cause::Sudo),
    ] {
        let diagnosis = diagnose(failing(name, &fatal("web", said)));
        assert_eq!(diagnosis.problems[0].cause, Some(cause), "{said}");
        let again = diagnosis.next.last().unwrap();
        assert_eq!(again, "ansible-playbook -i INVENTORY -b cluster.yml --limit=web");
        let Outcome::Failed(text) = diagnosis.outcome_of("web") else { panic!("{said}") };
        assert!(text.contains(cause.remedy()) && !text.contains("ansible-playbook"), "{text}");
    }
    assert_eq!(diagnose(failing(join, &fatal("web", "something new"))).problems[0].cause, None);
}

#[test]
fn facts_are_gathered_without_a_limit_first() {
    let log = failing("Hosts", &fatal("web", "object has no attribute 'main_access_ip'"));
    let next =
        diagnose(format!("ops@desk:~$ ansible-playbook -i 'my hosts.ini' -b scale.yml\n{log}"))
            .next;
    let start = "ansible-playbook -i 'my hosts.ini' -b";
    assert_eq!(
        next,
        [format!("{start} playbooks/facts.yml"), format!("{start} scale.yml --limit=web")]
    );
}

#[test]
fn a_removal_never_names_a_host_that_was_only_visited() {
    let removal = |failed_in: &str| {
        let failure = task("Step", &[&fatal("cp-1", "bad")]);
        let log = play("Confirm node removal") + &play(failed_in) + &failure;
        diagnose(log + &recap(&[("cp-1", [0, 0, 1, 0, 0])])).next.concat()
    };
    assert!(removal("Gather facts").ends_with("remove-node.yml -e node=NODE"));
    assert!(removal("Reset node").ends_with("remove-node.yml -e node=cp-1"));
}

#[test]
fn an_odd_name_is_neither_a_pattern_nor_shell() {
    let log = play("All") + &task("Step", &[&fatal("w*;$(x)", "bad")]);
    let next = diagnose(log + &recap(&[("w*;$(x)", [0, 0, 1, 0, 0])])).next.concat();
    assert!(next.ends_with(r"'--limit=~^w\*;\$\(x\)$'"), "{next}");
}
