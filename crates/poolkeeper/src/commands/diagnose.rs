use std::fs::File;
use std::path::PathBuf;

use clap::Args;
use console::{Style, style};
use poolkeeper_ansible::log::{self, Class, Diagnosis, Host, Problem, State, Verdict};

use super::Global;
use crate::error::{Error, Result};
use crate::output::Stream;
use crate::output::table::{fitted, lines, table};

/// The rest are counted, and those in trouble come first.
const MOST_ROWS: usize = 40;

/// Say what went wrong in an ansible-playbook log, and what to run next
///
/// Judges the last run in the file, host by host. Needs no site and no cluster, and exits with 0
/// whatever the verdict.
#[derive(Args)]
pub struct Diagnose {
    /// The output of ansible-playbook, or its log_path file; - reads standard input
    #[arg(value_name = "LOG")]
    log: PathBuf,
}

impl Diagnose {
    pub fn run(self, global: &Global) -> Result {
        let (name, read) = match self.log.as_os_str() == "-" {
            true => ("standard input".into(), log::diagnose(std::io::stdin().lock())),
            false => (self.log.to_string_lossy(), File::open(&self.log).and_then(log::diagnose)),
        };
        let diagnosis = read.map_err(|error| {
            Error::invalid(format!("cannot read {name}: {error}; name a file, or - for a pipe"))
        })?;
        if diagnosis.runs == 0 {
            return Err(Error::invalid(format!(
                "{name} is no Ansible log: it has no PLAY, TASK, recap or error line; give the \
                 uncompressed output of ansible-playbook's default callback"
            )));
        }
        global.output.print(&diagnosis, || describe(&diagnosis))
    }
}

fn describe(diagnosis: &Diagnosis) -> String {
    let mut parts = vec![headline(diagnosis)];
    parts.extend((!diagnosis.hosts.is_empty()).then(|| hosts(diagnosis)));
    parts.extend(diagnosis.problems.iter().map(|found| problem(found, diagnosis)));
    if diagnosis.succeeded() {
        parts.push(
            "A clean recap does not prove a working node. To check, run: kubectl get nodes".into(),
        );
    }
    if !diagnosis.next.is_empty() {
        let commands = lines(diagnosis.next.iter().map(|command| format!("  {command}")));
        let title = style("Then run, from the playbooks' folder and with your other options:");
        parts.push(format!("{}\n{commands}", title.bold()));
    }
    parts.join("\n\n")
}

fn headline(diagnosis: &Diagnosis) -> String {
    let (word, colour) = match diagnosis.verdict {
        Verdict::Succeeded => ("Succeeded", Style::new().green()),
        Verdict::Failed => ("Failed", Style::new().red()),
        Verdict::Unreachable => ("Unreachable", Style::new().red()),
        Verdict::Incomplete => ("Incomplete, with no recap", Style::new().yellow()),
        Verdict::NoHosts => ("No hosts", Style::new().yellow()),
    };
    let playbook = diagnosis.playbook.as_ref().map(|playbook| format!(": {playbook}"));
    let runs = Some(diagnosis.runs).filter(|runs| *runs > 1);
    let runs = runs.map(|runs| format!(" (the last of {runs} runs in this log)"));
    let details = playbook.unwrap_or_default() + &runs.unwrap_or_default();
    format!("{}{details}", colour.bold().apply_to(word))
}

fn hosts(diagnosis: &Diagnosis) -> String {
    let mut hosts: Vec<_> = diagnosis.hosts.iter().collect();
    hosts.sort_by_key(|(_, host)| host.state);
    let rows = hosts.iter().take(MOST_ROWS).map(|(name, host)| {
        let task = host.failure.as_ref().map(|failure| failure.task.to_string());
        let [ok, changed] = [host.counts.ok, host.counts.changed].map(|count| count.to_string());
        [name.to_string(), result(name, host), ok, changed, task.unwrap_or_default()]
    });
    let table = fitted(table(["HOST", "RESULT", "OK", "CHANGED", "STOPPED AT"], rows));
    match hosts.len().saturating_sub(MOST_ROWS) as u64 + diagnosis.hosts_left_out {
        0 => table,
        more => format!("{table}\nand {more} more hosts; see -o json"),
    }
}

fn result(name: &str, host: &Host) -> String {
    match (host.state, &host.unreachable_host) {
        (_, Some(other)) if other != name => format!("could not reach {other}"),
        (State::Unreachable, _) if host.class == Class::Partial => {
            "unreachable, partly applied".into()
        }
        (State::Unreachable, _) => "unreachable".into(),
        (State::Failed, _) => "failed".into(),
        (State::CutShort, _) => "cut short".into(),
        (State::MaybeCutShort, _) => "ok, or cut short".into(),
        (State::Completed, _) => "ok".into(),
    }
}

fn problem(problem: &Problem, diagnosis: &Diagnosis) -> String {
    const INDENT: usize = "  Likely cause  ".len();
    let at_line = |task: &str, line| format!("{task} (line {line})");
    let earlier = problem.earlier_failure.as_deref();
    let first = problem.hosts.first().and_then(|name| diagnosis.hosts.get(name));
    let before =
        if first.is_some_and(|host| host.counts.rescued > 0) { "Rescued" } else { "Before" };
    let fields = [
        ("Task", problem.task.as_ref().zip(problem.line).map(|(task, line)| at_line(task, line))),
        ("Said", problem.message.clone()),
        (before, earlier.map(|failure| at_line(&failure.task, failure.line))),
        ("Said", earlier.map(|earlier| earlier.message.clone())),
        ("Likely cause", problem.explanation.map(str::to_owned)),
        ("Remedy", problem.remedy.map(str::to_owned)),
    ];
    let label = |name: &str| style(format!("  {name:0$}", INDENT - 2)).dim();
    let mut text = vec![Stream::Results.wrap(&style(&problem.summary).bold().to_string(), 0)];
    for (name, value) in fields {
        for (number, line) in value.unwrap_or_default().lines().enumerate() {
            let line = format!("{}{line}", label(if number == 0 { name } else { "" }));
            text.push(Stream::Results.wrap(&line, INDENT));
        }
    }
    // A command stays on one line, to be copied.
    text.extend(problem.check.iter().map(|command| format!("{}{command}", label("Check"))));
    lines(text)
}
