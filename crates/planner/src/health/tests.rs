use jiff::{SignedDuration, Timestamp};
use poolkeeper_model::{
    Certificate, Contents, Examination, FindingKind, HostReport, LocalEtcd, Node, Purpose,
    Readiness, Repair, Role,
};

use super::*;

fn day(number: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * number)
}

fn certificate(purpose: Purpose, pin: &str, names: &[&str]) -> Certificate {
    let contents = Contents {
        pins: [pin.to_owned()].into(),
        names: names.iter().map(|name| (*name).to_owned()).collect(),
        not_after: day(365),
        is_chained: true,
        ..Contents::default()
    };
    let (path, key_path) = (purpose.to_string(), String::new());
    Certificate { purpose, path, key_path, has_key: true, contents: Some(contents) }
}

/// cp1 to cp3, each with a key of its own in its leaf.
fn three() -> Examination {
    let host = |number| {
        let address = format!("10.0.0.{number}");
        let report = HostReport {
            is_set_up: true,
            kubelet_server: Some("https://api:6443".into()),
            etcd: Some(LocalEtcd { address: address.clone(), ..LocalEtcd::default() }),
            certificates: vec![
                certificate(Purpose::EtcdCa, "ours", &[]),
                certificate(Purpose::EtcdPeer, &address, &[&address]),
            ],
            addresses: vec![address],
            ..HostReport::default()
        };
        (format!("cp{number}"), Ok(report))
    };
    Examination { now: day(10), hosts: (1..=3).map(host).collect(), ..Examination::default() }
}

fn cp1(examination: &mut Examination) -> &mut HostReport {
    examination.hosts.get_mut("cp1").unwrap().as_mut().unwrap()
}

fn of(name: &str, examination: &Examination, readiness: Readiness) -> Diagnosis {
    let node = Node { readiness, ..Node::default() };
    let subject = Subject {
        name,
        role: Role::ControlPlane,
        is_on_record: false,
        rebuild: false,
        machine: None,
        node: Some(&node),
    };
    diagnose(&subject, examination).unwrap()
}

fn evidence(name: &str, examination: &Examination) -> Vec<String> {
    of(name, examination, Readiness::Ready).causes.into_iter().map(|cause| cause.message).collect()
}

#[test]
fn only_the_host_that_has_drifted_is_named() {
    let mut examination = three();
    assert_eq!(evidence("cp1", &examination), [""; 0]);
    cp1(&mut examination).certificates[0] = certificate(Purpose::EtcdCa, "theirs", &[]);
    assert_eq!(
        evidence("cp1", &examination),
        [
            "etcd-ca is the CA theirs, and the cluster's is ours",
            "etcd-peer does not lead to the cluster's etcd-ca"
        ]
    );
    assert_eq!(evidence("cp2", &examination), [""; 0]);
    let subject = examination.hosts["cp1"].as_ref().unwrap();
    assert_eq!(signer_for(&examination, subject, Purpose::EtcdCa).unwrap().addresses, ["10.0.0.2"]);
}

#[test]
fn a_certificate_copied_from_another_host_is_reissued_for_this_one() {
    let mut examination = three();
    cp1(&mut examination).certificates[1] = certificate(Purpose::EtcdPeer, "b", &["10.0.0.10"]);
    assert_eq!(evidence("cp1", &examination), ["etcd-peer is not valid for 10.0.0.1"]);
    let flaws = of("cp1", &examination, Readiness::Ready).flaws;
    assert_eq!(flaws[0].names, ["10.0.0.1", "127.0.0.1", "cp1", "localhost"]);
}

#[test]
fn days_are_counted_down_and_a_ca_is_named_once() {
    let examination = Examination { now: day(353), ..three() };
    assert_eq!(evidence("cp1", &examination), ["etcd-peer expires in 12 days, on 1971-01-01"]);
    assert_eq!(expiring_authorities(&examination).len(), 1);
}

#[test]
fn a_node_that_missed_a_change_of_control_plane_is_repointed() {
    let mut examination = three();
    (examination.endpoint, examination.api_servers) =
        (Some("10.0.0.2:6443".into()), vec!["10.0.0.2".into()]);
    cp1(&mut examination).proxied = vec!["192.0.2.1".into()];
    assert_eq!(
        evidence("cp1", &examination),
        [""; 0],
        "a proxy that works may use other addresses"
    );
    let diagnosis = of("cp1", &examination, Readiness::Unreachable);
    assert_eq!(diagnosis.repairs, [Repair::Repoint].into());
    assert_eq!(diagnosis.repointing.gone, ["192.0.2.1"]);
}

#[test]
fn a_wrong_clock_is_told_from_the_others() {
    let mut examination = three();
    cp1(&mut examination).clock_ahead_seconds = -90;
    let named = |examination: &Examination| -> Vec<_> {
        clocks(examination).into_iter().map(|finding| (finding.kind, finding.object)).collect()
    };
    assert_eq!(named(&examination), [(FindingKind::ClockSkew, "cp1".into())]);
    examination.hosts.values_mut().flatten().for_each(|report| report.clock_ahead_seconds = 300);
    assert_eq!(named(&examination), [(FindingKind::ClockSkew, "this machine".into())]);
}

#[test]
fn etcd_is_not_blamed_for_a_wrong_login() {
    let refused = poolkeeper_model::Failure::blocked("Permission denied");
    let mut examination = Examination { etcd: Some(Err(refused.clone())), ..three() };
    assert_eq!(etcd(&examination, &[])[0].kind, FindingKind::EtcdUnhealthy);
    for report in examination.hosts.values_mut() {
        *report = Err(poolkeeper_model::Unexamined::Failed(refused.clone()));
    }
    assert_eq!(etcd(&examination, &[])[0].kind, FindingKind::Unknown);
}
