use std::fs;
use std::process::Command;

use poolkeeper_exec::{HostKey, Ssh, SshConfig, SshError, SshErrorKind};
use poolkeeper_model::Host;

use crate::world::{World, expect_words, piped};

fn key_of(world: &World, host: &str) -> HostKey {
    world.shell(host, "cat /etc/ssh/ssh_host_ed25519_key.pub").parse().unwrap()
}

async fn refusal(ssh: &Ssh, host: &Host) -> SshError {
    ssh.connect(host).await.err().expect("the connection is refused")
}

pub async fn a_key_is_pinned_only_when_asked_and_a_changed_one_is_refused(world: &World) {
    let file = world.lab.dir().join("pins, 100%/known hosts");
    let config = SshConfig { known_hosts_file: Some(file.clone()), ..world.ssh_config() };
    let ssh = || Ssh::new(&config, world.lab.dir()).unwrap();
    let (host, old) = (world.host("spare4"), key_of(world, "spare4"));

    let mut session = ssh().connect(&host).await.unwrap();
    assert_eq!((session.host_key(), session.sudo_problem()), (&old, None));
    assert!(!file.parent().unwrap().exists());
    session.pin().unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), format!("{} {old}\n", host.address));
    drop(session);

    world.lab.wipe("spare4").unwrap();
    let new = key_of(world, "spare4");
    let error = refusal(&ssh(), &host).await;
    assert_eq!(error.kind, SshErrorKind::HostKey);
    expect_words(&error.message, &["spare4", &old.fingerprint(), &new.fingerprint()]);

    // A given key outranks the pin, and a kept connection is no way around it.
    let shared = ssh();
    let given = |key: &HostKey| Host { host_key: Some(key.to_string()), ..host.clone() };
    drop(shared.connect(&given(&new)).await.unwrap());
    assert_eq!(refusal(&shared, &given(&old)).await.kind, SshErrorKind::HostKey);

    let remedy = error.message.split_once("with: ").unwrap().1;
    piped(Command::new("sh").args(["-c", remedy]), "");
    assert_eq!(ssh().connect(&host).await.unwrap().host_key(), &new);
}

pub async fn a_new_machine_is_awaited_and_replaces_the_key_pinned_for_its_address(world: &World) {
    let file = world.lab.dir().join("reused_known_hosts");
    let config = SshConfig { known_hosts_file: Some(file), ..world.ssh_config() };
    let ssh = || Ssh::new(&config, world.lab.dir()).unwrap();
    let host = world.host("spare4");
    ssh().connect(&host).await.unwrap().pin().unwrap();

    world.lab.wipe("spare4").unwrap();
    world.shell("spare4", "mv /etc/ssh/authorized_keys/ops /root/later");
    let denials = "journalctl -u ssh -o cat | grep -c 'authenticating user ops' || true";
    let (client, new) = (ssh(), Host { is_new: true, ..host.clone() });
    let connecting = tokio::spawn(async move { client.connect(&new).await });
    while world.shell("spare4", denials).trim() == "0" && !connecting.is_finished() {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    world.shell("spare4", "mv /root/later /etc/ssh/authorized_keys/ops");
    connecting.await.unwrap().unwrap().pin().unwrap();
    assert_eq!(ssh().connect(&host).await.unwrap().host_key(), &key_of(world, "spare4"));
}

pub async fn the_users_own_known_hosts_has_a_say_at_first_contact(world: &World) {
    let (address, file) = (world.host("spare1").address, world.lab.dir().join("users_known_hosts"));
    let config =
        format!("Host nickname\nHostName {address}\nUserKnownHostsFile {}", file.display());
    world.set_users_ssh_config(&config);
    let host = Host { name: "spare1".into(), address: "nickname".into(), ..Host::default() };
    let (right, wrong) = (key_of(world, "spare1"), key_of(world, "spare2"));

    fs::write(&file, format!("{address} {wrong}\n")).unwrap();
    piped(Command::new("ssh-keygen").args(["-q", "-H", "-f"]).arg(&file), "");
    expect_words(&refusal(&world.ssh(), &host).await.message, &["users_known_hosts"]);

    fs::write(&file, format!("@revoked * {right}\n")).unwrap();
    expect_words(&refusal(&world.ssh(), &host).await.message, &["revoked"]);

    fs::write(&file, format!("{address} {wrong}\n{address} {right}\n")).unwrap();
    assert_eq!(world.ssh().connect(&host).await.unwrap().host_key(), &right);
    world.set_users_ssh_config("");
}

pub async fn logins_work_by_jump_host_and_as_root_and_a_refusal_is_explained(world: &World) {
    let (jump, file) = (world.host("spare2").address, world.lab.dir().join("users_known_hosts"));
    let identity = world.lab.dir().join("id_ed25519");
    let (known, identity) = (file.display(), identity.display());
    world.set_users_ssh_config(&format!("UserKnownHostsFile {known}\nIdentityFile {identity}"));
    let config = SshConfig { jump_host: Some(format!("ops@{jump}")), ..world.ssh_config() };
    let (ssh, host) = (Ssh::new(&config, world.lab.dir()).unwrap(), world.host("spare1"));

    fs::write(&file, "").unwrap();
    expect_words(&refusal(&ssh, &host).await.message, &["the jump host's SSH key"]);
    fs::write(&file, format!("{jump} {}\n", key_of(world, "spare2"))).unwrap();
    let session = ssh.connect(&host).await.unwrap();
    expect_words(&world.shell("spare1", "ss -Htn sport = :22"), &[&jump]);
    drop(session);
    world.set_users_ssh_config("");

    world.shell("spare1", "cd /etc/ssh/authorized_keys && cat ops >>root");
    let as_root = world.ssh().connect(&Host { user: Some("root".into()), ..host.clone() }).await;
    assert_eq!(as_root.unwrap().sudo_problem(), None);

    let error = refusal(&world.ssh(), &Host { user: Some("nobody".into()), ..host }).await;
    assert_eq!(error.kind, SshErrorKind::Denied);
    expect_words(&error.message, &["spare1", "ssh.user", "nobody@"]);
}
