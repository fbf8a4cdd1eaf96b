//! Seeded random inventories, in many styles. `POOLKEEPER_SEEDS=N` tries more of them.

use poolkeeper_ansible::Vars;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::oracle::ansible_lists;
use crate::support::{Addition, Case, NEW_GROUP, vars, without};

const HOSTS: [&str; 8] =
    ["a1", "b2", "c3.example.com", "192.0.2.4", "d5:2222", "r[01:04]", "s[a:c]x[1:2]", "r02"];
const GROUPS: [&str; 5] = ["g1", "g2", "kube-node", "g4", "g5"];

struct Dice(StdRng);

/// A YAML value before it has a style.
enum Tree {
    Leaf(String),
    Map(Vec<(String, Tree)>),
}

impl Dice {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.0.random_ratio(percent, 100)
    }

    fn some(&mut self, choices: &[&'static str], percent: u32) -> Vec<&'static str> {
        choices.iter().copied().filter(|_| self.chance(percent)).collect()
    }

    fn value(&mut self) -> Value {
        let texts = [
            "",
            "yes",
            "22",
            "0644",
            "1.30",
            "None",
            "a b=c",
            "it's",
            "\"q\"",
            "a#b",
            "x: y",
            " pad ",
            "{{ t }}",
            "back\\",
            "two\nlines",
            "é\u{2028}",
            "2024-01-01",
            "[1]",
            "a,b",
            "22:22",
            "*",
            "::1",
        ];
        match self.pick(&[0, 0, 0, 1, 2, 3]) {
            0 => self.pick(&texts).into(),
            1 => self.pick(&[json!(7), json!(-1.5), json!(1e21), json!(true), json!(null)]),
            2 => self.some(&texts, 12).into(),
            _ => self
                .some(&["k", "no", "a b"], 60)
                .into_iter()
                .map(|key| (key, self.value()))
                .collect(),
        }
    }

    fn vars(&mut self) -> Vars {
        let names = self.some(&["pk_a", "pk_b", "pk_c"], 50);
        names.into_iter().map(|name| (name.to_owned(), self.value())).collect()
    }

    fn ini(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for (number, group) in ["", "all"].iter().chain(&GROUPS).enumerate() {
            let children = self.some(&GROUPS[number.max(1) - 1..], 20);
            if number > 1 && !children.is_empty() {
                lines.push(format!("[{group}:children]"));
                lines.extend(children.iter().map(|child| child.to_string()));
            }
            if number > 0 {
                lines.extend(
                    self.some(&["", "# about it", "; more"], 30).into_iter().map(String::from),
                );
                lines.push(format!("[{group}]{}", self.pick(&["", " ", " # note"])));
            }
            let share = self.pick(&[0, 30]);
            for host in self.some(&HOSTS, share) {
                let rest = self.pick(&["", "", " x=1", "\tx='a b'  y=2 # note", " #z=3"]);
                lines.push(format!("{}{host}{rest}", self.pick(&["", "", "  "])));
            }
            lines.extend(self.some(&["# old", ""], 30).into_iter().map(String::from));
            if number > 0 && self.chance(30) {
                lines.extend([format!("[{group}:vars]"), format!("pk_a = {number} # note")]);
            }
        }
        lines
    }

    fn group(&mut self, later: &[&'static str]) -> Tree {
        let one = |key: &str, value: &str| Tree::Map(vec![(key.into(), Tree::Leaf(value.into()))]);
        let mut parts = Vec::new();
        if self.chance(70) {
            let share = self.pick(&[0, 30, 30]);
            let host = |host: &str, has_vars| {
                (host.into(), if has_vars { one("x", "1") } else { Tree::Map(Vec::new()) })
            };
            let hosts = self
                .some(&HOSTS, share)
                .into_iter()
                .map(|name| host(name, self.chance(40)))
                .collect();
            parts.push((
                "hosts".into(),
                if self.chance(8) { Tree::Leaf("\"only\"".into()) } else { Tree::Map(hosts) },
            ));
        }
        if self.chance(25) {
            parts.push(("vars".into(), one("pk_a", "\"old\"")));
        }
        if self.chance(50) {
            let chosen: Vec<_> = (0..later.len()).filter(|_| self.chance(35)).collect();
            let children = chosen.iter().map(|n| (later[*n].into(), self.group(&later[n + 1..])));
            parts.push(("children".into(), Tree::Map(children.collect())));
        }
        Tree::Map(parts)
    }

    /// With `margin`, each entry has a line of its own.
    fn flow(&mut self, tree: &Tree, is_json: bool, margin: Option<usize>) -> String {
        let entries = match tree {
            Tree::Leaf(text) => return text.clone(),
            Tree::Map(entries) if entries.is_empty() => {
                return self
                    .pick(&["null", "{}", "{ }", "~", ""][..if is_json { 3 } else { 5 }])
                    .into();
            }
            Tree::Map(entries) => entries,
        };
        let inner = margin.map(|margin| margin + 2);
        let entry = |(key, value): &(String, Tree)| {
            format!("\"{key}\": {}", self.flow(value, is_json, inner))
        };
        let entries: Vec<String> = entries.iter().map(entry).collect();
        match margin.map(|margin| format!("\n{:margin$}", "")) {
            Some(line) => format!("{{{line}  {}{line}}}", entries.join(&format!(",{line}  "))),
            None => format!("{{{1}{}{1}}}", entries.join(", "), self.pick(&["", " "])),
        }
    }

    fn block(
        &mut self,
        entries: &[(String, Tree)],
        margin: usize,
        step: usize,
        lines: &mut Vec<String>,
    ) {
        for (key, value) in entries {
            lines.extend(
                self.chance(12)
                    .then(|| format!("{:1$}# old", "", self.pick(&[0, margin, margin + 4]))),
            );
            lines.extend(self.chance(8).then(String::new));
            let (quote, note) =
                (self.pick(&["", "", "", "'"]), self.pick(&["", "", "", "  # note"]));
            let head = format!("{:margin$}{quote}{key}{quote}:", "");
            match value {
                Tree::Map(inner) if !inner.is_empty() && self.chance(85) => {
                    lines.push(format!("{head}{note}"));
                    self.block(inner, margin + step, step, lines);
                }
                _ => {
                    let spread = self.chance(30).then_some(margin + 1);
                    lines.push(
                        format!("{head} {}", self.flow(value, false, spread)).trim_end().to_owned()
                            + note,
                    );
                }
            }
        }
    }

    fn inventory(&mut self) -> Case {
        let mut top = vec![(self.pick(&["all", "all", "top"]).to_owned(), self.group(&GROUPS))];
        top.extend(self.some(&GROUPS, 25).into_iter().map(|group| (group.into(), self.group(&[]))));
        let (name, mut lines) = match self.pick(&["ini", "ini", "yml", "yml", "yml", "json"]) {
            "ini" => ("hosts.ini", self.ini()),
            "json" => {
                let margin = self.chance(70).then_some(0);
                ("hosts.json", vec![self.flow(&Tree::Map(top), true, margin)])
            }
            _ => {
                let (step, mut lines) =
                    (self.pick(&[2, 2, 3, 4]), vec![self.pick(&["---", "# é"]).into()]);
                self.block(&top, 0, step, &mut lines);
                lines[0].insert_str(0, self.pick(&["", "", "\u{feff}"]));
                ("hosts.yml", lines)
            }
        };
        lines.extend(self.chance(70).then(String::new));
        Case::file(name, &lines.join("\n").replace('\n', self.pick(&["\n", "\n", "\r\n"])))
    }
}

fn inventories(usual: u64) -> impl Iterator<Item = (Dice, Case)> {
    let count = std::env::var("POOLKEEPER_SEEDS").map_or(usual, |count| count.parse().unwrap());
    (0..count).map(|seed| {
        let mut dice = Dice(StdRng::seed_from_u64(seed));
        let case = dice.inventory();
        (dice, case)
    })
}

#[test]
fn ansible_sees_only_the_added_host_and_its_removal_restores_the_bytes() {
    let add = |(mut dice, case): (Dice, Case)| {
        let inventory = case.load().unwrap_or_else(|error| panic!("{error}\n{}", case.text()));
        let groups = [inventory.groups(), vec![NEW_GROUP]].concat();
        let mut all: Vec<_> =
            groups.iter().map(|group| Addition::of(&case, group, dice.vars())).collect();
        (all.swap_remove(dice.0.random_range(0..groups.len())), case)
    };
    let trials: Vec<_> = inventories(120).map(add).collect();
    let cases = trials.iter().flat_map(|(addition, case)| [case, &addition.case]);
    let listings = ansible_lists(cases);
    for ((addition, case), pair) in trials.iter().zip(listings.chunks(2)) {
        assert_eq!(case.load().unwrap().list(), pair[0], "{}", case.text());
        addition.check(&pair[0], &pair[1]);
    }
}

#[test]
fn ansible_misses_only_the_removed_host() {
    let mut trials = Vec::new();
    for (mut dice, case) in inventories(80) {
        let inventory = case.load().unwrap();
        let Some(host) = inventory.hosts().choose(&mut dice.0).copied() else { continue };
        case.edit(|editor| editor.remove_host(host));
        trials.push((case, without(&inventory.list(), host, NEW_GROUP)));
    }
    let listings = ansible_lists(trials.iter().map(|(case, _)| case));
    for ((case, expected), listing) in trials.iter().zip(listings) {
        assert_eq!(listing, *expected, "{}", case.text());
    }
}

#[test]
fn several_hosts_and_a_pool_leave_no_trace_in_whatever_order_they_go() {
    for (mut dice, original) in inventories(200) {
        let (case, mut hosts) = (original.copy(), vec!["n1", "n2", "n3"]);
        case.edit(|editor| editor.add_group(NEW_GROUP, &[dice.pick(&GROUPS)]));
        for host in &hosts {
            let groups = dice.some(&["g1", "g2", "g4", NEW_GROUP], 50);
            case.edit(|editor| editor.add_host(host, &groups, &dice.vars()));
        }
        while !hosts.is_empty() {
            let host = hosts.remove(dice.0.random_range(0..hosts.len()));
            case.edit(|editor| editor.remove_host(host));
        }
        case.edit(|editor| editor.remove_group(NEW_GROUP));
        case.assert_same_as(&original);
    }
}

#[test]
fn a_group_variable_takes_any_value_after_any_other() {
    for (mut dice, case) in inventories(200) {
        let group = dice.pick(&["all", "g1", "g2"]);
        for _ in 0..6 {
            let (name, value) =
                (dice.pick(&["pk_a", "pk_b"]), dice.chance(85).then(|| dice.value()));
            case.edit(|editor| editor.set_group_var(group, name, value.as_ref()));
            assert_eq!(case.load().unwrap().group_vars(group).unwrap().get(name), value.as_ref());
        }
    }
}

#[test]
fn a_damaged_file_is_refused_or_edited_soundly_and_never_panics() {
    let debris = [
        "[", "]", "{", "}", ":", ": ", "&a ", "*a", "<<: ", "'", "\"", "#", "\n", "\r", "\t", "- ",
        "? ", "|", "é", "=", ",", "\\", "!!str ", "\u{2028}", "\u{feff}",
    ];
    for (mut dice, case) in inventories(1500) {
        let mut chars: Vec<char> = case.text().chars().collect();
        for _ in 0..dice.pick(&[1, 1, 2, 4]) {
            let at = dice.0.random_range(0..=chars.len());
            let until = (at + dice.pick(&[0, 0, 1, 5])).min(chars.len());
            chars.splice(at..until, dice.pick(&debris).chars());
        }
        case.write(&case.source, String::from_iter(chars));
        let Ok(inventory) = case.load() else { continue };
        let (group, mut editor) = (dice.pick(&inventory.groups()), case.editor());
        let old = inventory.hosts().choose(&mut dice.0).copied().unwrap_or("a1");
        _ = editor.add_host(old, &[group], &vars(json!({"pk_c": 1})));
        _ = editor.remove_host_from(old, &[group]);
        _ = editor.remove_host(old);
        let others = |listing| without(&listing, old, NEW_GROUP)["_meta"].clone();
        assert_eq!(others(editor.inventory().list()), others(inventory.list()), "{}", case.text());
        _ = editor.set_group_var(group, "pk_a", Some(&dice.value()));
    }
}
