//! `kubelet_flags.sh`, with a stand-in for systemctl. The lab has it under systemd.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::FLAGS_SCRIPT;

const UNIT: &str = "[Service]\nExecStart=/bin/old\nExecStart=\nExecStart=/bin/kubelet \\\n\t\t$ARGUMENTS \\\n# why\n\t\t${MORE}\n";
const COMMAND: &str = "ExecStart=/bin/kubelet  $ARGUMENTS  ${MORE} ";

/// What it makes of the pool's flag. The kubelet's own `arguments` come after its --config.
fn completed(flag: &str, configuration: &str, arguments: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("more")).unwrap();
    let systemctl = "#!/bin/sh\necho $1 >>calls; [ $1 != cat ] || { cat unit; echo '# ./own.conf'; cat own.conf; }";
    for (name, text) in [
        ("systemctl", systemctl),
        ("unit", UNIT),
        ("own.sh", FLAGS_SCRIPT),
        ("own.conf", "[Service]\n"),
        ("config.yaml", configuration),
        ("more/10-pid.conf", "systemReserved:\n  pid: '9'"),
    ] {
        fs::write(path(name), text).unwrap();
    }
    fs::set_permissions(path("systemctl"), fs::Permissions::from_mode(0o755)).unwrap();
    for _ in 0..2 {
        let mut script = Command::new("sh");
        script.args(["./own.sh", flag]).current_dir(&folder).env("PATH", ".:/usr/bin:/bin");
        let output =
            script.env("ARGUMENTS", format!("--config=config.yaml {arguments}")).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    assert_eq!(fs::read_to_string(path("calls")).unwrap(), "cat\ndaemon-reload\ncat\n");
    let written = fs::read_to_string(path("own.conf")).unwrap();
    written
        .strip_prefix(&format!("[Service]\nExecStart=\n{COMMAND}"))
        .expect(&written)
        .trim_end()
        .to_owned()
}

#[test]
fn the_rest_of_a_map_is_kept_however_the_file_is_written() {
    for configuration in [
        "kubeReserved:\n  cpu: 9\nsystemReserved:\n  cpu: \"1\"\n  memory: 1Gi\nmaxPods: 9\n",
        "systemReserved:  # ours\r\n    cpu: '1' # {was: 2}\r\n\r\n#   pid: 9\r\n    memory: 1Gi\r\nmaxPods: 9\r\n",
        "systemReserved: {cpu: 1, memory: 1Gi}\nmaxPods: 9",
        "systemReserved: {\n  cpu: 1,\n  memory: 1Gi,\n}\nmaxPods: 9",
        "{\n  \"systemReserved\": {\n    \"cpu\": \"1\",\n    \"memory\": \"1Gi\"\n  },\n  \"maxPods\": 9\n}",
        r#"{"kind":"x","systemReserved":{"cpu":"1","memory":"1Gi"},"maxPods":9}"#,
        "\u{feff}systemReserved:\n  cpu: 1\n  memory: 1Gi\n",
    ] {
        let flag = completed("--system-reserved=cpu=2", configuration, "");
        assert_eq!(flag, "--system-reserved=cpu=1,memory=1Gi,cpu=2", "{configuration}");
    }
}

#[test]
fn the_kubelets_own_flags_and_its_folder_of_files_count() {
    let (flag, configuration) = ("--system-reserved=cpu=2", "systemReserved: {memory: 1Gi}");
    assert_eq!(completed(flag, configuration, "--system-reserved memory=3Gi"), flag);
    assert_eq!(
        completed(flag, configuration, "--config-dir=\"more\""),
        "--system-reserved=memory=1Gi,pid=9,cpu=2"
    );
}

#[test]
fn the_usual_thresholds_stay_wherever_the_kubelet_would_have_used_them() {
    let completed =
        |configuration| completed("--eviction-hard=pid.available<5%", configuration, "");
    let own = "evictionHard:\n  memory.available: 1Gi\n";
    assert_eq!(completed(own), "--eviction-hard=memory.available<1Gi,pid.available<5%%");
    for configuration in ["maxPods: 9", &format!("{own}mergeDefaultEvictionSettings: true")] {
        assert!(completed(configuration).contains("nodefs.available<10%%"), "{configuration}");
    }
}
