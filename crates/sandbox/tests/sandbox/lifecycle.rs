use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use poolkeeper_sandbox::{self as sandbox, Error, Options};
use tempfile::TempDir;

use crate::support::{STATE, options, try_kubectl, until};

/// The control plane's processes, which all work in the state folder.
fn components(dir: &Path) -> Vec<Pid> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes
        .filter(|entry| entry.path().join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(dir)))
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
        .collect()
}

fn daemon(dir: &Path) -> Pid {
    let text = fs::read_to_string(dir.join(STATE).join("daemon.pid")).unwrap();
    Pid::from_raw(text.trim().parse().unwrap())
}

#[tokio::test]
async fn leaves_nothing_running_however_it_ends() {
    let folder = TempDir::new().unwrap();
    let dir = &folder.path().join("it's a long: name ".repeat(8));
    let options = options();
    let (first, second) = tokio::join!(sandbox::up(dir, &options), sandbox::up(dir, &options));
    first.and(second).unwrap();
    assert_eq!(components(dir).len(), 4);
    assert_eq!(fs::metadata(dir.join("kubeconfig")).unwrap().permissions().mode() & 0o777, 0o600);
    try_kubectl(dir, "create configmap kept", "").unwrap();
    sandbox::up(dir, &options).await.unwrap();
    try_kubectl(dir, "get configmap kept", "").unwrap();

    for pid in components(dir) {
        kill(pid, Signal::SIGKILL).unwrap();
    }
    until("the components have been restarted", async || {
        try_kubectl(dir, "get configmap kept", "").is_ok() && components(dir).len() == 4
    })
    .await;

    kill(daemon(dir), Signal::SIGKILL).unwrap();
    until("the control plane has died with the daemon", async || components(dir).is_empty()).await;
    let stopped = sandbox::machines(dir).await.unwrap_err();
    assert!(matches!(stopped, Error::NotRunning { .. }), "{stopped}");

    let mut owner = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    sandbox::up(dir, &Options { tied_to: Some(owner.id()), ..options }).await.unwrap();
    assert!(try_kubectl(dir, "get configmap kept", "").unwrap_err().contains("NotFound"));
    owner.kill().unwrap();
    until("the sandbox has gone with its owner", async || dir.read_dir().unwrap().count() == 0)
        .await;
    owner.wait().unwrap();
    assert_eq!(components(dir), []);
    assert!(sandbox::machines(dir).await.unwrap_err().is_usage());
}

#[tokio::test]
async fn names_the_component_that_fails_and_shows_its_log() {
    let folder = TempDir::new().unwrap();
    let (dir, binaries) = (folder.path().join("sandbox"), folder.path().to_owned());
    fs::write(binaries.join("etcd"), "#!/bin/sh\necho the disk is on fire >&2\nexit 7\n").unwrap();
    fs::set_permissions(binaries.join("etcd"), fs::Permissions::from_mode(0o755)).unwrap();

    let options = Options { binaries: Some(binaries), ..options() };
    let message = sandbox::up(&dir, &options).await.unwrap_err().to_string();
    assert!(message.starts_with("etcd ended (exit status: 7)"), "{message}");
    assert!(message.ends_with("the disk is on fire"), "{message}");
    assert_eq!(components(&dir), []);
    for _ in 0..2 {
        sandbox::down(&dir).await.unwrap();
        assert_eq!(dir.read_dir().unwrap().count(), 0);
    }
}
