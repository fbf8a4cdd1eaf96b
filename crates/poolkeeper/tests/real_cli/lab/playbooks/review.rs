//! The `kubespray` joiner with changes under review, and a runner. spare2 is off.

use std::process::Command;

use super::stage::{INVENTORY, Stage, expect_words, succeed};
use crate::lab::world::text;

const RUNNER: &str = "worker1";

fn git(stage: &Stage, folder: &str, line: &str) -> String {
    succeed(Command::new("git").arg("-C").arg(stage.path(folder)).args(line.split(' ')))
        .trim()
        .to_owned()
}

fn act_as(stage: &Stage, operator: &str) {
    let review = "review: {command: [sh, -c, 'echo \"$0 $1\" >>../requests; echo opened', '{branch}', '{base}']}";
    let joiner = format!(
        "kubespray: {{checkout: checkout, inventory: {operator}/prod/hosts.ini, inventoryChanges: review, {review}}}"
    );
    stage.use_joiner(", runner: ops@10.77.0.21", &joiner);
}

fn clone(stage: &Stage, operator: &str) {
    let settings = "--config user.name=operator --config user.email=operator@example.com";
    git(stage, ".", &format!("clone --quiet {settings} origin.git {operator}"));
}

/// Gives the runner the checkout, with an environment in it, and a key to the hosts.
fn furnish_runner(stage: &Stage) {
    let packages = succeed(
        stage
            .venv
            .command("python")
            .args(["-c", "import site; print(site.getsitepackages()[0], end='')"]),
    );
    let script = r##"set -e
        ssh="ssh -i id_ed25519 -o UserKnownHostsFile=.poolkeeper/known_hosts -o StrictHostKeyChecking=accept-new ops@10.77.0.21"
        tar -c checkout id_ed25519 | $ssh 'tar -x && mkdir -p .ssh && mv id_ed25519 .ssh/ && python3 -m venv --without-pip checkout/.venv'
        tar -c -C "$0" . | $ssh 'tar -x -C checkout/.venv/lib/python3*/site-packages && cd checkout/.venv/bin &&
            printf "#!$PWD/python\nfrom ansible.cli.playbook import main\nmain()\n" >ansible-playbook && chmod +x ansible-playbook'"##;
    succeed(stage.lab.command("sh").args(["-c", script, &packages]).current_dir(stage.lab.dir()));
}

fn merge(stage: &Stage) {
    let request = stage.read("requests");
    let (branch, base) = request.lines().last().unwrap().split_once(' ').unwrap();
    git(stage, "origin.git", &format!("update-ref refs/heads/{base} refs/heads/{branch}"));
}

pub fn a_change_is_held_for_review_and_runs_on_the_runner_once_merged(stage: &Stage) {
    furnish_runner(stage);
    git(stage, ".", "init --quiet --bare --initial-branch=main origin.git");
    clone(stage, "first");
    stage.write("first/prod/hosts.ini", INVENTORY);
    for line in ["add .", "commit --quiet --message=Start", "push --quiet origin HEAD:main"] {
        git(stage, "first", line);
    }
    clone(stage, "second");
    stage.write("first/prod/hosts.ini", "# half an edit\n[oops");
    let untouched =
        || ["status --porcelain", "rev-parse HEAD"].map(|line| git(stage, "first", line));
    let before = untouched();

    act_as(stage, "first");
    stage.plays_on("spare1");
    for command in ["pool create held --size 1", "apply"] {
        let said = stage.change(command, 3);
        expect_words(&said, &["awaiting-review", "+held-01", "+++ prod/group_vars/pool_held.yml"]);
    }
    assert_eq!(stage.read("requests").lines().count(), 1);
    assert_eq!((stage.plays_on("spare1"), stage.nodes_of("held").len()), (0, 0));
    assert_eq!(
        text(&stage.get("machines.poolkeeper.dev")["held-01"]["status"]["address"]),
        "10.77.0.31"
    );

    merge(stage);
    let logins = "journalctl -u ssh -o cat | grep 'Accepted publickey for ops' | grep -vc 10.77.0.21 || true";
    let direct_logins = stage.shell("spare1", logins);
    expect_words(&stage.change("apply", 0), &["from ops@10.77.0.21"]);
    stage.expect_pool_on("held", &["spare1"]);
    assert_eq!(stage.shell("spare1", logins), direct_logins, "every login came through the runner");
    expect_words(
        &stage.shell(RUNNER, "cat /home/ops/.local/state/poolkeeper/*/runs/*/log"),
        &["PLAY RECAP"],
    );
    assert_eq!(untouched(), before);
}

pub fn a_second_operator_who_is_behind_loses_nobodys_hosts(stage: &Stage) {
    act_as(stage, "second");
    stage.change("pool create other --size 1", 3);
    merge(stage);
    expect_words(&git(stage, "origin.git", "show main:prod/hosts.ini"), &["held-01", "other-01"]);

    // Both go: one that joined, and one that never ran a playbook.
    for pool in ["other", "held"] {
        expect_words(&stage.change(&format!("pool delete {pool}"), 3), &[&format!("-{pool}-01")]);
        merge(stage);
        stage.change("apply", 0);
    }
    assert_eq!(git(stage, "origin.git", "diff --stat main~4 main"), "");
    assert_eq!(stage.read("second/prod/hosts.ini"), INVENTORY);
    stage.expect_free("spare1");
    stage.expect_settled();
}
