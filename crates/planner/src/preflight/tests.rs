use poolkeeper_model::Disk;
use serde_json::json;

use super::*;

fn release(minor: u32) -> Version {
    Version::new(1, minor, 3)
}

fn sound() -> Installed {
    Installed { deprecated_requests: Some(Vec::new()), ..Installed::default() }
}

fn running(component: &str, line: &str) -> Installed {
    let words = line.split(' ').map(String::from).collect();
    Installed { arguments: [(component.into(), words)].into(), ..sound() }
}

fn check(installed: &Installed, control_plane: &[u32], kubelet: &[u32]) -> Vec<Finding> {
    let versions = |minors: &[u32]| minors.iter().copied().map(release).collect_vec();
    let (control_plane, kubelet) = (&versions(control_plane), &versions(kubelet));
    check_host(&Surveyed { node: "a", installed, control_plane, kubelet })
}

/// For a host whose control plane and kubelet both go to this minor version.
fn going_to(minor: u32, installed: &Installed) -> Vec<Finding> {
    check(installed, &[minor], &[minor])
}

#[track_caller]
fn assert_one(found: &[Finding], is_blocker: bool, kind: FindingKind, words: &str) {
    let [finding] = found else { panic!("{found:#?}") };
    assert_eq!((finding.is_blocker(), finding.kind), (is_blocker, kind));
    assert!(finding.message.contains(words), "{}", finding.message);
}

#[track_caller]
fn assert_blocks(found: &[Finding], kind: FindingKind, words: &str) {
    assert_one(found, true, kind, words);
}

#[track_caller]
fn assert_warns(found: &[Finding], kind: FindingKind, words: &str) {
    assert_one(found, false, kind, words);
}

#[test]
fn a_removed_flag_blocks_however_it_is_written() {
    for flag in ["--cloud-config=/a", "--cloud-config /a", "--v 2 --cloud_config=/a"] {
        let found = going_to(34, &running(API_SERVER, flag));
        assert_blocks(&found, FindingKind::RemovedSetting, "--cloud-config, which is gone in 1.33");
    }
    let found = going_to(34, &running(KUBELET, "--fail-swap-on --register-schedulable"));
    assert_blocks(&found, FindingKind::RemovedSetting, "--register-schedulable");
}

#[test]
fn a_flag_counts_only_for_its_own_component_and_the_version_that_it_goes_to() {
    assert_eq!(going_to(32, &running(API_SERVER, "--cloud-config=/a")), []);
    assert_eq!(going_to(37, &running(CONTROLLER_MANAGER, "--cloud-config=/a")), []);
    assert_eq!(going_to(37, &running(KUBELET, "--runtime-cgroups containerd")), []);
    let kubelet = running(KUBELET, "--cloud-config=/a");
    assert_eq!(check(&kubelet, &[34], &[]), []);
    assert_eq!(check(&kubelet, &[34], &[33]), []);
    assert_eq!(check(&kubelet, &[], &[31, 34]).len(), 1);
}

#[test]
fn a_removed_gate_blocks_on_a_command_line_or_in_the_kubelets_configuration() {
    let configuration = json!({"featureGates": {"NodeSwap": true, "AppArmor": true}});
    for installed in [
        running(SCHEDULER, "--feature-gates=NodeSwap=true,AppArmor=false"),
        running(API_SERVER, "--feature-gates kube:AppArmor=true --feature-gates=NodeSwap=true"),
        Installed { kubelet_configuration: configuration, ..sound() },
    ] {
        assert_blocks(&going_to(33, &installed), FindingKind::RemovedSetting, "gate AppArmor,");
        assert_eq!(going_to(32, &installed), []);
    }
    let alike = running(KUBELET, "--feature-gates=CPUManagerPolicyBetaOptions=true");
    assert_eq!(going_to(37, &alike), []);
}

#[test]
fn a_removed_admission_plugin_blocks_whether_on_or_off() {
    for verb in ["enable", "disable"] {
        let line = format!("--{verb}-admission-plugins=NodeRestriction,PersistentVolumeLabel");
        let installed = running(API_SERVER, &line);
        let found = going_to(31, &installed);
        assert_blocks(&found, FindingKind::RemovedSetting, "plugin PersistentVolumeLabel");
        assert_eq!(going_to(30, &installed), []);
    }
    // Only the gate of this name was removed.
    let plugin = running(API_SERVER, "--enable-admission-plugins=ValidatingAdmissionPolicy");
    assert_eq!(going_to(34, &plugin), []);
}

#[test]
fn cgroup_v1_blocks_from_1_35_unless_the_kubelet_is_told_to_accept_it() {
    let old = Installed { has_cgroup_v1: true, ..sound() };
    assert_blocks(&going_to(35, &old), FindingKind::UnsupportedHost, "cgroup v1");
    assert_eq!(going_to(34, &old), []);
    let configured = Installed { kubelet_configuration: json!({"failCgroupV1": false}), ..old };
    assert_eq!(going_to(35, &configured), []);
    let flagged = Installed { has_cgroup_v1: true, ..running(KUBELET, "--fail-cgroupv1=false") };
    assert_eq!(going_to(35, &flagged), []);
}

#[test]
fn containerd_1_is_a_warning_and_later_a_blocker() {
    let with = |major| Installed { containerd: Some(Version::new(major, 7, 2)), ..sound() };
    assert_eq!(going_to(34, &with(1)), []);
    assert_warns(&going_to(35, &with(1)), FindingKind::UnsupportedHost, "containerd 1.7");
    assert_blocks(&going_to(38, &with(1)), FindingKind::UnsupportedHost, "containerd 1.7");
    assert_eq!(going_to(38, &with(2)), []);
}

fn etcd(running: &str, pinned: &str) -> Installed {
    Installed { etcd: running.parse().ok(), pinned_etcd: pinned.parse().ok(), ..sound() }
}

#[test]
fn etcd_must_be_recent_before_its_next_minor_version() {
    for (minor, running, pinned, words) in [
        (34, "3.5.21", "", "3.5.32 or a later 3.5, which this upgrade"),
        (33, "3.5.21", "3.6.5", "3.5.32 or a later 3.5, which this upgrade"),
        (36, "3.5.21", "", "which an upgrade to 1.35 at most"),
        (37, "3.6.8", "", "3.6.11 or a later 3.6, which this upgrade"),
        (37, "3.5.32", "", "3.6.11 or a later 3.6, which this upgrade"),
        (36, "3.5.32", "3.5.32", "pinned below 3.6"),
    ] {
        assert_blocks(&going_to(minor, &etcd(running, pinned)), FindingKind::EtcdVersion, words);
    }
}

#[test]
fn etcd_passes_where_it_stays_or_the_advice_was_followed() {
    for (minor, running, pinned) in [
        (33, "3.5.16", ""),
        (34, "3.5.1", "3.5.1"),
        (35, "3.5.21", "3.5.32"),
        (36, "3.5.32", ""),
        (36, "3.6.5", ""),
        (37, "3.5.32", "3.6.11"),
        (37, "3.6.11", ""),
        (37, "", ""),
    ] {
        assert_eq!(going_to(minor, &etcd(running, pinned)), [], "{minor} {running} {pinned}");
    }
}

#[test]
fn etcds_v2_flag_blocks_only_the_step_to_3_6() {
    let arguments = running("etcd", "etcd --enable-v2=false").arguments;
    let installed = Installed { arguments, ..etcd("3.5.32", "") };
    assert_blocks(&going_to(34, &installed), FindingKind::RemovedSetting, "--enable-v2");
    assert_eq!(going_to(33, &installed), []);
}

#[test]
fn a_disk_needs_room_for_every_version_and_for_copies_of_etcd() {
    let with = |free: u64, free_inodes| Installed {
        disks: vec![Disk { place: "/var".into(), free_bytes: free * MIB, free_inodes }],
        etcd_bytes: 100 * MIB,
        ..sound()
    };
    let found = check(&with(2723, None), &[33, 34], &[34]);
    assert_blocks(&found, FindingKind::DiskFull, "2723 MiB free, and the upgrade needs 2724");
    assert_eq!(check(&with(2724, None), &[33, 34], &[34]), []);
    assert_eq!(check(&with(1324, None), &[], &[34]), []);
    assert_eq!(check(&with(1, None), &[], &[]), []);
    assert_blocks(&going_to(34, &with(9000, Some(3))), FindingKind::DiskFull, "3 inodes");
}

#[test]
fn what_cannot_be_had_blocks_and_what_cannot_be_checked_warns() {
    let lacking = |cause| {
        let missing = vec![Missing { version: release(34), what: "kubeadm".into(), cause }];
        going_to(34, &Installed { missing, ..sound() })
    };
    let kind = FindingKind::Unavailable;
    assert_blocks(&lacking(MissingCause::NoRelease), kind, "no release 1.34.3");
    assert_blocks(&lacking(MissingCause::Unavailable("timed out".into())), kind, "timed out");
    assert_warns(&lacking(MissingCause::Unchecked("401".into())), kind, "before anything changes");
}

#[test]
fn only_an_edit_that_cannot_be_carried_blocks() {
    let lines = vec!["a sidecar was added".to_owned()];
    assert_eq!(going_to(34, &Installed { edits: lines.clone(), ..sound() }), []);
    let found = going_to(34, &Installed { uncarried: lines, ..sound() });
    assert_blocks(&found, FindingKind::HandSetting, "a sidecar was added");
}

#[test]
fn a_request_for_an_api_that_the_target_removes_is_a_warning() {
    let line = |removed: &str, subresource: &str, value: u8| {
        format!(
            "apiserver_requested_deprecated_apis{{group=\"flow.k8s.io\",removed_release=\"{removed}\",\
             resource=\"flows\",subresource=\"{subresource}\",version=\"v1beta3\"}} {value}"
        )
    };
    let lines =
        vec![line("1.32", "", 1), line("1.32", "status", 1), line("", "", 1), line("1.31", "", 0)];
    let installed = Installed { deprecated_requests: Some(lines), ..sound() };
    let words = "flows in flow.k8s.io/v1beta3, which is gone in 1.32";
    assert_warns(&going_to(32, &installed), FindingKind::RemovedApi, words);
    assert_eq!(going_to(31, &installed), []);
}

#[test]
fn an_api_server_that_could_not_be_asked_is_a_warning() {
    let silent = Installed::default();
    assert_warns(&going_to(34, &silent), FindingKind::RemovedApi, "could not be asked");
    assert_eq!(check(&silent, &[], &[34]), []);
}

#[test]
fn a_target_beyond_the_table_is_a_warning() {
    assert_eq!(check_target(release(37)), None);
    let found = Vec::from_iter(check_target(Version::new(1, 38, 0)));
    assert_warns(&found, FindingKind::UnknownRelease, "up to 1.37");
}

#[test]
fn apis_end_after_the_start_and_up_to_the_target() {
    let ends = |from, to| removed_apis(from, to).iter().map(|api| api.removed_in.minor).join(" ");
    assert_eq!(ends(release(31), Version::new(1, 34, 0)), "32 32 34 34");
    assert_eq!(ends(Version::new(1, 32, 0), release(33)), "");
}
