//! After `kill -9` at any moment, `apply` finishes the job and nothing is leaked.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{Running, Sandbox};

/// `$POOLKEEPER_TEST_SEED` and `$POOLKEEPER_TEST_KILLS` try other moments, and more.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn apply_finishes_whatever_a_kill_cut_short() {
    Sandbox::up().play(&[killed_at_seeded_moments, killed_while_a_machine_boots_or_joins]);
}

#[test]
fn a_run_outlasts_a_restart_and_a_frozen_engine() {
    Sandbox::up().play(&[
        a_frozen_engine_does_nothing_twice_when_it_thaws,
        the_api_server_restarts_in_mid_run,
    ]);
}

/// Returns as the command begins to write.
fn begin(sandbox: &Sandbox, line: &str) -> Running {
    let mut running = sandbox.spawn(line);
    running.wait_for("Nodes: ");
    running
}

fn killed_at_seeded_moments(sandbox: &Sandbox) {
    let mut random = StdRng::seed_from_u64(setting("POOLKEEPER_TEST_SEED", 1));
    sandbox.ok("pool create web --size 1 --yes");
    // An undisturbed run each way shows over how long to spread the moments on this machine.
    let mut spans = [4, 1].map(|size| {
        let running = begin(sandbox, &format!("pool scale web {size} --yes"));
        let began = Instant::now();
        running.wait().exits(0);
        (size, began.elapsed())
    });

    let (kills, mut cut_short) = (setting("POOLKEEPER_TEST_KILLS", 16), 0);
    for kill in 0..kills {
        let (size, span) = &mut spans[kill as usize % 2];
        let (scale, faults) =
            (format!("pool scale web {size} --yes"), ["", "--user-data"][kill as usize / 2 % 2]);
        let moment: Duration = span.mul_f64(random.random());
        println!("`{scale}` with the faults {faults:?}, killed after {moment:?}");
        sandbox.fault(faults);
        let running = begin(sandbox, &scale);
        std::thread::sleep(moment);
        let killed = running.kill();
        println!("{}", killed.stderr);
        if killed.status == 0 {
            *span = moment;
        }
        cut_short += u64::from(killed.status != 0);

        sandbox.ok("apply --yes");
        sandbox.assert_settled();
        let pool = sandbox.json("pool show web");
        assert_eq!(pool["size"], sandbox.machines_of("web").len());
        if pool["size"] != *size {
            assert!(!killed.contains("s  web-"), "work began, and yet its intent was lost");
            sandbox.ok(&scale);
        }
    }
    assert!(cut_short > 0, "every run was over before its kill");
    let open = sandbox.kubectl("get runs -o jsonpath={.items[*].status.phase}");
    assert!(!open.contains("Running") && !open.contains("Pending"), "{open}");
}

fn killed_while_a_machine_boots_or_joins(sandbox: &Sandbox) {
    let moments = [
        ("--boot-delay 1h", "booting"),
        ("--boot-delay 1h --user-data", "booting"),
        ("--join-delay 1h", "starting the kubelet"),
    ];
    for (faults, moment) in moments {
        // Once the job is finished, and once it is taken back.
        for (line, after, size) in [
            ("pool create slow --size 1 --yes", "apply --yes", 1),
            ("pool scale slow 2 --yes", "pool delete slow --yes", 0),
        ] {
            sandbox.fault(faults);
            let mut running = sandbox.spawn(line);
            running.wait_for(moment);
            running.kill();
            let made = sandbox.machines();
            assert_eq!(sandbox.json("run show last")["phase"], "Interrupted");
            sandbox.fault("");
            sandbox.ok(after);
            assert_eq!(sandbox.machines_of("slow").len(), size, "{faults}");
            let ids: Vec<_> = made.iter().map(|machine| &machine["id"]).collect();
            assert!(sandbox.machines().iter().all(|machine| ids.contains(&&machine["id"])));
            sandbox.assert_settled();
        }
    }
}

/// As when a laptop's lid is closed.
fn a_frozen_engine_does_nothing_twice_when_it_thaws(sandbox: &Sandbox) {
    sandbox.fault("--boot-delay 1h");
    let mut frozen = sandbox.spawn("pool create cold --size 2 --yes");
    frozen.wait_for("cold-01  booting");
    frozen.wait_for("cold-02  booting");
    frozen.signal(Signal::SIGSTOP);
    sandbox.fault("");
    sandbox.ok("pool scale cold 1 --yes").says("1 of 1 nodes ready");
    let machines = sandbox.machines();

    frozen.signal(Signal::SIGCONT);
    // Its run has been seen through by the other, or closed as abandoned.
    let thawed = frozen.wait();
    assert!([0, 3].contains(&thawed.status), "{thawed}");
    assert_eq!(sandbox.machines(), machines);
    sandbox.assert_settled();
}

fn the_api_server_restarts_in_mid_run(sandbox: &Sandbox) {
    sandbox.fault("--boot-delay 1h");
    let mut running = sandbox.spawn("pool create steady --size 2 --yes");
    running.wait_for("booting");
    sandbox.crash("kube-apiserver");
    sandbox.fault("");
    running.wait().exits(0).says("2 of 2 nodes ready");
    sandbox.assert_settled();
}
