//! What a joiner adds to a plan.

use serde::Serialize;

use crate::{PoolDressing, Role};

/// A plan's work for one joiner.
#[derive(Clone, Debug, Default)]
pub struct Prospects {
    pub machines: Vec<Prospect>,
    pub dressings: Vec<PoolDressing>,
}

impl Prospects {
    /// With no work, a joiner checks all that it can of its settings.
    pub fn is_empty(&self) -> bool {
        self.machines.is_empty() && self.dressings.is_empty()
    }
}

/// A machine that would join or leave.
#[derive(Clone, Debug)]
pub struct Prospect {
    pub name: String,
    pub pool: String,
    pub role: Role,
    pub joining: bool,
    /// Its machine is yet to be made.
    pub is_new: bool,
    /// It is not destroyed after it has left.
    pub host_survives: bool,
    /// Work on it that an earlier engine left running.
    pub handle: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Foresight {
    pub runs: Vec<PlannedRun>,
    /// The changes to the operator's files, a line each.
    pub edits: Vec<String>,
}

/// One run of a playbook.
#[derive(Clone, Debug, Serialize)]
pub struct PlannedRun {
    pub playbook: String,
    /// The hosts that it is for.
    pub hosts: Vec<String>,
    /// The other hosts on which it runs some tasks.
    pub reaches: Vec<String>,
    /// The runner, where it is not this machine.
    pub on: Option<String>,
    /// It has begun, and is reattached to.
    pub begun: bool,
}
