use std::collections::BTreeSet;

use jiff::Timestamp;
use poolkeeper_model::{Finding, Step, WideStep};

/// What should happen now, and why the rest cannot yet.
#[derive(Debug, Default)]
pub struct Next {
    /// At most one for each machine. They may run at the same time.
    pub steps: Vec<Step>,
    pub wide_steps: Vec<WideStep>,
    pub waits: Vec<Wait>,
    pub reports: Vec<Report>,
    /// Busy machines whose drain or proof is no longer wanted.
    pub withdrawn: Vec<String>,
    /// Providers whose listing is too old to decide on.
    pub stale: BTreeSet<String>,
}

/// A machine whose next step will come without anyone's help.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub pool: String,
    pub machine: String,
    pub reason: String,
    /// When to plan again, if time alone ends the wait.
    pub until: Option<Timestamp>,
}

/// A finding, with whom it concerns. One with no pool concerns everybody.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub pool: Option<String>,
    pub machine: Option<String>,
    pub finding: Finding,
}

impl Next {
    pub(crate) fn report(&mut self, pool: &str, machine: Option<&str>, finding: Finding) {
        let (pool, machine) = (Some(pool.to_owned()), machine.map(str::to_owned));
        self.reports.push(Report { pool, machine, finding });
    }
}
