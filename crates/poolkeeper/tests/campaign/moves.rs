//! What a seed makes of a history: commands, and all that goes wrong around them.

use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use poolkeeper_lab::{KUBERNETES_VERSION, OLDER_KUBERNETES_VERSION};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::holdings::Holding;
use crate::stage::{Actor, CORE, INVENTORY, SERVER_TOKEN, Stage};
use crate::support::objects::{name, text};
use crate::support::{Running, wait_until};
use crate::truth::{MACHINES, NODES, POOLS};

pub const POOL_NAMES: [&str; 3] = ["web", "gpu", "batch"];
/// So that a command that is stuck behind a fault gives up soon.
const TERMS: &str = "--yes --timeout 20s";
/// After this long with no write, there is none to wait for.
const LULL: Duration = Duration::from_millis(700);
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/poolkeeper";

#[derive(Clone, Debug)]
pub enum Move {
    /// By an operator. `NODE` stands for a machine, which the number picks.
    Type(Actor, String, usize),
    /// The same, and the history goes on once a host is being worked on, or the command has ended.
    TypeInPlace(String),
    /// A route below /api/v1/pools, and its body.
    Call(String, Value),
    Read(String),
    Bring(Holding, usize),
    /// Places the next move in the middle of the work.
    AwaitWrites(u64),
    /// These two are for whoever holds the Lease.
    Kill,
    Freeze,
    RestartApiServer,
    ExpireWatches,
    /// The sandbox's faults, as it takes them.
    ProviderFaults(Value),
    /// For so many milliseconds.
    FillEtcd(u64),
    /// Adds a host to the inventory, with room on the disk or without.
    EditInventory(bool),
    /// The number picks the machine.
    Befall(&'static str, usize),
    Uncordon(usize),
    DeleteRecord(usize),
    Resize(&'static str, i64),
}

impl Move {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Type(..) => "commands typed",
            Self::TypeInPlace(line) if line.contains("--reboot") => "reboots cut into",
            Self::TypeInPlace(_) => "changes of version cut into",
            Self::Call(..) => "calls of the server",
            Self::Read(_) => "commands that only read",
            Self::Bring(holding, _) => holding.kind(),
            Self::AwaitWrites(_) => "pauses",
            Self::Kill => "kills",
            Self::Freeze => "stops past the Lease",
            Self::RestartApiServer => "restarts of the API server",
            Self::ExpireWatches => "expiries of all watches",
            Self::ProviderFaults(_) => "spells of provider faults",
            Self::FillEtcd(_) => "spells of a full etcd",
            Self::EditInventory(true) => "inventory edits",
            Self::EditInventory(false) => "inventory edits on a full disk",
            Self::Befall("Remark", _) => "machines given another's mark",
            Self::Befall(..) => "dead machines",
            Self::Uncordon(_) => "uncordons underneath",
            Self::DeleteRecord(_) => "records deleted underneath",
            Self::Resize(..) => "sizes edited underneath",
        }
    }
}

fn command(random: &mut StdRng) -> String {
    let (pool, size) = (*["web", "web", "gpu"].choose(random).unwrap(), random.random_range(0..=4));
    let roll = format!("pool roll {pool} --image image{}", random.random_range(0..3));
    match random.random_range(0..23) {
        0..=4 => format!("pool scale {pool} {size}"),
        5 | 6 => format!("{roll} --strategy blue-green"),
        7 => format!("{roll} --max-surge 1 --max-unavailable 0"),
        8 => format!("{roll} --max-surge 0"),
        9 => format!("{roll} --soak manual"),
        10 => format!("pool {} {pool}", ["rollback", "promote", "pause"].choose(random).unwrap()),
        11 => format!("pool create batch --size {size}"),
        12 => format!("pool delete {}", POOL_NAMES.choose(random).unwrap()),
        13 => format!("pool update {pool} --label tier=t{size}"),
        14 => format!("pool scale {CORE} 0"),
        15 | 16 => "node replace NODE".into(),
        17 => "node remove NODE".into(),
        18 => format!("node {} NODE", ["drain", "uncordon"].choose(random).unwrap()),
        19 => format!("upgrade {KUBERNETES_VERSION} --pool {pool}"),
        20 => in_place(pool, size),
        21 => "node maintain NODE --reboot always".into(),
        _ => "apply".into(),
    }
}

fn in_place(pool: &str, choice: u64) -> String {
    match choice % 2 {
        0 => format!("pool maintain {pool} --reboot always"),
        _ => format!("pool roll {pool} --version {OLDER_KUBERNETES_VERSION} --strategy in-place"),
    }
}

fn work(random: &mut StdRng) -> Move {
    let pool = *["web", "gpu"].choose(random).unwrap();
    match random.random_range(0..8) {
        0 => Move::Call(format!("{pool}/scale"), json!({"size": random.random_range(0..=4)})),
        1 => Move::Call(format!("{pool}/roll"), json!({"image": "served"})),
        other => {
            let actor = if other % 2 == 0 { Actor::One } else { Actor::Two };
            Move::Type(actor, command(random), random.random_range(0..100))
        }
    }
}

fn provider_faults(random: &mut StdRng) -> Value {
    let seconds = |count: u64| json!({"secs": count, "nanos": 0});
    let mut faults = match random.random_range(0..5) {
        0 => json!({"loseReplies": 2}),
        // Longer than the provider declares, which yields duplicates.
        1 => json!({"loseReplies": 1, "listingLag": seconds(5)}),
        2 => json!({"loseReplies": 1, "emptyListings": true}),
        3 => json!({"throttleCreates": 1, "failJoins": 1, "bootDelay": seconds(1)}),
        _ => json!({"failCreates": 1, "failListings": true}),
    };
    faults["userData"] = random.random_bool(0.3).into();
    faults
}

/// Those that take long come with every fourth seed. The rest go round, so that few seeds have all.
fn mishaps(seed: u64, random: &mut StdRng) -> Vec<Move> {
    let pick = random.random_range(0..100);
    let mut all = match seed % 4 {
        0 => vec![Move::Freeze, Move::Uncordon(pick), Move::EditInventory(false)],
        1 => vec![Move::RestartApiServer, Move::Resize("web", random.random_range(0..=4))],
        2 => vec![Move::Befall(["PowerOff", "Vanish"][pick % 2], pick / 2), Move::ExpireWatches],
        _ => vec![
            Move::FillEtcd(random.random_range(100..2500)),
            Move::DeleteRecord(pick),
            Move::Befall("Remark", pick + 1),
        ],
    };
    all.extend([Move::Kill, Move::ProviderFaults(provider_faults(random))]);
    let more = [
        Move::Kill,
        Move::ExpireWatches,
        Move::Uncordon(pick),
        Move::Resize("gpu", pick as i64 % 3),
    ];
    all.extend(more.sample(random, 2).cloned());
    all.shuffle(random);
    all
}

pub fn of_seed(seed: u64) -> Vec<Move> {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut moves = vec![Move::EditInventory(true)];
    for (place, mishap) in mishaps(seed, random).into_iter().enumerate() {
        // Later, other work would nearly always be in its way.
        let work = match place {
            0 => Move::TypeInPlace(in_place("web", seed + seed / 4)),
            _ => work(random),
        };
        moves.extend([work, Move::AwaitWrites(random.random_range(1..25)), mishap]);
    }
    moves.push(work(random));
    let reading = match random.random_range(0..4) {
        0 => "plan".into(),
        1 => "doctor".into(),
        2 => format!("{} --dry-run", command(random).replace("NODE", "web-01")),
        // With no terminal and no --yes, nobody has said yes.
        _ => command(random).replace("NODE", "web-01"),
    };
    moves.insert(random.random_range(1..moves.len()), Move::Read(reading));
    add_holdings(seed, &mut moves, random);
    moves
}

/// Two to a history. They go round out of step with the mishaps, so that each meets them all.
fn add_holdings(seed: u64, moves: &mut Vec<Move>, random: &mut StdRng) {
    let holdings = match (seed + seed / 4) % 4 {
        0 => [Holding::LocalVolume, Holding::RetriableJob],
        1 => [Holding::HostPath, Holding::OperatorsBudget],
        2 => [Holding::PickyPod, Holding::ReleasedVolume],
        _ => [Holding::ReplicatedVolume, Holding::UnretriableJob],
    };
    #[rustfmt::skip]
    let drains = [
        "pool scale", "pool roll ", "pool delete", "pool maintain", "node re", "node drain", "node maintain",
        "upgrade", "apply",
    ];
    for holding in holdings {
        for step in moves.iter_mut() {
            if let Move::Type(_, line, _) | Move::TypeInPlace(line) = step
                && drains.iter().any(|command| line.starts_with(command))
                && random.random_ratio(1, 3)
            {
                *line += &format!(" {}", holding.flag());
            }
        }
        let is_late = holding.may_come_late() && random.random_ratio(1, 3);
        // Just before a mishap is the middle of the work.
        let pauses = (0..moves.len()).filter(|at| matches!(moves[*at], Move::AwaitWrites(_)));
        let at = if is_late { pauses.choose(random).unwrap() + 1 } else { 0 };
        moves.insert(at, Move::Bring(holding, random.random_range(0..100)));
    }
}

impl Stage {
    pub fn make(&mut self, step: Move) {
        let observer = self.observer.clone();
        let (truth, runtime) = (&observer.truth, self.runtime.handle().clone());
        match step {
            Move::Type(actor, line, pick) => {
                let node = self.pick(self.list(MACHINES), pick);
                let line = line.replace("NODE", node.as_ref().map_or("web-01", name));
                if let Some(actor) = self.free_operator(actor) {
                    self.tell(format!("> {actor:?}: {line}"));
                    self.start(actor, &format!("{line} {TERMS}"));
                }
            }
            Move::TypeInPlace(line) => {
                let before = observer.ledger().restarts;
                self.make(Move::Type(Actor::One, line, 0));
                wait_until("a host is worked on", || {
                    observer.ledger().restarts > before
                        || self.running.get_mut(&Actor::One).is_none_or(Running::has_ended)
                });
            }
            Move::Call(route, body) => {
                let request = truth.client.post(format!("{}/pools/{route}", self.serve()));
                let request = request.bearer_auth(SERVER_TOKEN).json(&body);
                runtime.spawn(async { request.timeout(Duration::from_secs(5)).send().await });
            }
            Move::Read(line) => self.start(Actor::Reader, &line),
            Move::Bring(holding, pick) => self.bring(holding, pick),
            Move::AwaitWrites(count) => self.await_writes(count),
            Move::Kill => {
                let leader = self.leader().and_then(|actor| self.running.remove(&actor));
                self.outputs.extend(leader.map(Running::kill));
            }
            Move::Freeze => {
                if let Some(actor) = self.leader() {
                    self.running.get_mut(&actor).unwrap().signal(Signal::SIGSTOP);
                    self.frozen.insert(actor, Instant::now());
                }
            }
            Move::RestartApiServer => {
                self.restarts += 1;
                self.has_stale_controllers = true;
                self.sandbox.crash("kube-apiserver");
            }
            Move::ExpireWatches => self.weather.watches_expire.send_replace(()),
            Move::ProviderFaults(faults) => {
                _ = runtime.block_on(truth.ask(json!({"SetFaults": faults})))
            }
            Move::FillEtcd(milliseconds) => {
                self.weather.etcd_is_full.store(true, Ordering::Relaxed);
                // The length of the fault is part of the history.
                std::thread::sleep(Duration::from_millis(milliseconds));
                self.weather.etcd_is_full.store(false, Ordering::Relaxed);
            }
            Move::EditInventory(has_room) => self.edit_inventory(has_room),
            Move::Befall(mishap, pick) => {
                let Some(machine) = self.pick(runtime.block_on(truth.at_provider()), pick) else {
                    return;
                };
                let id = text(&machine["id"]);
                if mishap != "Remark" {
                    let losses = &mut observer.ledger().losses;
                    losses.bereft.insert(text(&machine["pool"]).into());
                    losses.has_unnoticed_death = true;
                }
                runtime.block_on(truth.befall(id, mishap));
                if mishap == "Remark" && !runtime.block_on(truth.server(id)).is_null() {
                    self.strangers.push(id.into());
                }
                // Until the engine hears of it, the observer would count it as working.
                observer.ledger().lower_floor(text(&machine["pool"]), 0);
            }
            Move::Uncordon(pick) => {
                let mut nodes = self.list(NODES);
                nodes.retain(|node| node["spec"]["unschedulable"] == true);
                nodes.get(pick % nodes.len().max(1)).inspect(|node| self.uncordon(name(node)));
            }
            Move::DeleteRecord(pick) => {
                let Some(machine) = self.pick(self.list(MACHINES), pick) else { return };
                observer.ledger().lower_floor(text(&machine["spec"]["pool"]), 0);
                self.delete_record(name(&machine));
            }
            Move::Resize(pool, size) => {
                observer.ledger().lower_floor(pool, size - 1);
                runtime.block_on(
                    truth.patch(&format!("{POOLS}/{pool}"), json!({"spec": {"size": size}})),
                );
            }
        }
    }

    /// One of the records or machines that the history is about.
    pub fn pick(&self, mut all: Vec<Value>, pick: usize) -> Option<Value> {
        all.retain(|candidate| {
            POOL_NAMES
                .contains(&candidate["pool"].as_str().unwrap_or(text(&candidate["spec"]["pool"])))
        });
        all.get(pick % all.len().max(1)).cloned()
    }

    /// The one that is asked for, or else the other. If both are busy, one presses Ctrl-C.
    fn free_operator(&mut self, wanted: Actor) -> Option<Actor> {
        let both = [wanted, if wanted == Actor::One { Actor::Two } else { Actor::One }];
        let idle = both
            .into_iter()
            .find(|actor| self.running.get_mut(actor).is_none_or(Running::has_ended));
        let actor = idle.or(both.into_iter().find(|actor| !self.frozen.contains_key(actor)))?;
        self.running.entry(actor).and_modify(|process| process.signal(Signal::SIGINT));
        self.finish(actor);
        Some(actor)
    }

    fn leader(&mut self) -> Option<Actor> {
        let lease = self.runtime.block_on(self.truth().get(LEASE));
        let holder = text(&lease["spec"]["holderIdentity"]).split('/').nth(1)?;
        let found = self.running.iter().find(|(_, process)| process.id().to_string() == holder);
        found.map(|(actor, _)| *actor).filter(|actor| !self.frozen.contains_key(actor))
    }

    /// Starts the server unless it runs, and returns the URL of its API.
    pub fn serve(&mut self) -> String {
        if self.running.get_mut(&Actor::Server).is_none_or(Running::has_ended) {
            self.finish(Actor::Server);
            self.runtime.block_on(self.truth().get(POOLS));
            self.start(Actor::Server, "serve --listen 127.0.0.1:0");
        }
        let server = self.running.get_mut(&Actor::Server).unwrap();
        server.wait_for("\"serving\"");
        server.said().split_whitespace().find(|word| word.ends_with("/api/v1")).unwrap().into()
    }

    fn await_writes(&self, count: u64) {
        let writes = || self.observer.ledger().writes;
        let (first, mut last) = (writes(), (writes(), Instant::now()));
        while last.0 < first + count && last.1.elapsed() < LULL {
            std::thread::sleep(Duration::from_millis(1));
            if writes() > last.0 {
                last = (writes(), Instant::now());
            }
        }
    }

    pub fn uncordon(&self, node: &str) {
        self.observer.ledger().uncordoned.insert(node.into(), None);
        let (path, open) = (format!("{NODES}/{node}"), json!({"spec": {"unschedulable": null}}));
        self.runtime.block_on(self.truth().patch(&path, open));
        self.observer.ledger().uncordoned.insert(node.into(), Some(Instant::now()));
    }

    pub fn delete_record(&self, machine: &str) {
        self.runtime.block_on(self.truth().delete(&format!("{MACHINES}/{machine}")));
        self.observer.ledger().losses.unrecorded.insert(machine.into());
    }

    /// Two operators at once. With no room, no file can grow by a byte.
    fn edit_inventory(&mut self, has_room: bool) {
        let hosts = [1, 2].map(|number| format!("host{}", self.listed.len() + number));
        let edits = hosts.clone().map(|host| {
            let line = format!("inventory add-host -i {INVENTORY} {host} --group kube_node --yes");
            let plain = self.sandbox.command(&line);
            let limit = if has_room { "" } else { "trap '' XFSZ; ulimit -f 0;" };
            let mut shell = Command::new("sh");
            shell
                .args(["-c", &format!("{limit} exec \"$@\""), "sh"])
                .current_dir(self.sandbox.dir());
            shell.arg(plain.get_program()).args(plain.get_args());
            Running::start(shell)
        });
        for (host, edit) in hosts.into_iter().zip(edits) {
            let output = edit.wait();
            let is_false = output.status == 0 && !has_room;
            self.observer.ledger().must(!is_false, 9, || format!("on a full disk: {output}"));
            self.listed.extend((output.status == 0).then_some(host));
            self.outputs.push(output);
        }
    }
}
