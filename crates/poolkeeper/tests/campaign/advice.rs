//! What an operator makes of a finding. Every command and flag is taken from the finding itself.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::Value;

use crate::support::flags_for;
use crate::support::objects::text;

/// In the order in which an operator turns to them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// A line that starts with `poolkeeper` or `kubectl`.
    Run(String),
    /// The machine with this provider ID, at its provider.
    Destroy(String),
    Pass(String),
    /// What held it up should pass by itself, and the verdict says to run `apply`.
    Again,
}

/// They may have no advice but the verdict's, since they tell of a step that is worth another try.
const PASSING: [&str; 5] =
    ["timed-out", "step-failed", "step-blocked", "unhealthy", "storage-unhealthy"];
/// What a message says when the next move is up to Kubernetes or an operator.
const AWAITED: [&str; 2] = ["Kubernetes forgets", "has not lifted it"];
/// The warnings that would leave a history unsettled.
const HEEDED: [&str; 6] = [
    "paused",
    "awaiting-promotion",
    "machine-gone",
    "node-not-ready",
    "orphaned-machine",
    "stray-machine",
];
/// These only look, or need a host that answers SSH.
const OF_NO_USE: [&str; 8] =
    [" describe ", " get ", " events", " doctor", " import", " rejoin ", " adopt ", " fault"];
const STRAY: &str = " under this cluster's mark, and no record of it";

/// The provider IDs that a text calls stray.
pub fn strays_in(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(STRAY).filter_map(|(at, _)| text[..at].rsplit(' ').next())
}

fn commands_in(message: &str) -> Vec<&str> {
    let starts =
        ["poolkeeper ", "kubectl "].into_iter().flat_map(|program| message.match_indices(program));
    let is_set_off = |at: &usize| message[..*at].ends_with(": ") || message[..*at].ends_with('`');
    let starts = starts.map(|(at, _)| at).filter(is_set_off);
    starts.filter_map(|at| message[at..].split(['`', ';', ',']).next()).collect()
}

/// Where a message offers a choice, the dice make it. `dead` is a node that is known to be dead.
pub fn remedy(finding: &Value, dead: Option<&str>, dice: &mut StdRng) -> Option<Remedy> {
    let [kind, object, message] = ["kind", "object", "message"].map(|field| text(&finding[field]));
    let is_blocker = finding["severity"] == "blocker";
    if !is_blocker && !HEEDED.contains(&kind) {
        return None;
    }
    if let Some(id) = strays_in(message).next() {
        return Some(Remedy::Destroy(id.into()));
    }
    let mut commands = commands_in(message);
    let says_apply = commands.contains(&"poolkeeper apply");
    commands.retain(|command| {
        *command != "poolkeeper apply" && !OF_NO_USE.iter().any(|no| command.contains(no))
    });
    let mut offers = Vec::from_iter(commands.into_iter().map(|line| Remedy::Run(line.into())));
    // The flags before the last are for conditions that do not hold here.
    offers.extend(flags_for(finding).pop().map(Remedy::Pass));

    // Whoever finds out why pods are not Ready finds the dead node.
    let asks_why = kind == "unhealthy" || message.contains("find out why not all its pods");
    let given_up = dead.filter(|_| asks_why || (kind == "node-not-ready" && offers.is_empty()));
    let given_up = given_up.map(|node| if asks_why { node } else { object });
    if let Some(node) = given_up {
        return Some(Remedy::Run(format!("poolkeeper node remove {node}")));
    }
    let is_awaited = AWAITED.iter().any(|words| message.contains(words));
    let is_transient = says_apply || is_awaited || PASSING.contains(&kind);
    let remedy = offers.choose(dice).cloned().or(is_transient.then_some(Remedy::Again));
    assert!(
        remedy.is_some() || !is_blocker,
        "promise 2: there is no advice to follow in {finding}"
    );
    remedy
}

#[test]
fn commands_and_flags_are_read_from_a_finding() {
    let message = "poolkeeper will not remove it; run `kubectl uncordon a`, or run: poolkeeper node \
                   replace a";
    assert_eq!(commands_in(message), ["poolkeeper node replace a", "kubectl uncordon a"]);
    let finding = serde_json::json!({"remedies": ["waitForBudgets", "deleteEmptyDirData"]});
    assert_eq!(flags_for(&finding), ["--wait-for-budgets", "--delete-emptydir-data"]);
}
