//! Follows a log line by line, and forgets each run when the next one begins.

use super::invocation::Invocation;
use super::prefix::{Prefix, without_stamp};
use super::run::{Pending, Run};
use super::syntax::{self, Kind, Line};
use super::{Diagnosis, advice, pattern, text};

/// The rest of a line, or of a result of many lines, is not looked at.
pub(super) const LONGEST_LINE: usize = 256 * 1024;
const LONGEST_NAME: usize = 300;
const LONGEST_ERROR: usize = 4_000;
const MOST_UNKNOWN_HOSTS: usize = 20;

#[derive(Default)]
pub struct Reader {
    run: Run,
    runs: u64,
    lines: u64,
    prefix: Prefix,
    pending: Option<Pending>,
    /// Set where a shell's echo or Ansible's greeting has announced another run.
    announced: Option<Invocation>,
    /// Of the last play's banner, in a `log_path` file.
    process: Option<String>,
    /// Warnings come before the run that they are about.
    unknown_hosts: Vec<String>,
}

impl Reader {
    /// Takes the next line, with or without its line ending.
    pub fn line(&mut self, line: &str) {
        self.lines += 1;
        let line = text::without_colour(text::head(line, LONGEST_LINE));
        let line = line.trim_end_matches(['\r', '\n']).trim_start_matches('\u{feff}');
        let (line, process) = without_stamp(line);
        let between_runs = self.run.at.play + self.run.at.task == 0 || self.run.recapped;
        if between_runs && let Some(prefix) = Prefix::before_banner(line) {
            self.prefix = prefix;
        }
        let line = self.prefix.strip(line);
        match Line::of(line) {
            Line::Other => self.other(line, between_runs),
            Line::Ignoring => self.ignore(),
            known => {
                self.finish_pending();
                self.known(known, process);
            }
        }
    }

    /// The task that is running, as far as the log has told.
    pub fn current_task(&self) -> Option<&str> {
        self.run.retrying.as_deref().or(self.run.task.as_deref())
    }

    pub fn finish(mut self) -> Diagnosis {
        self.finish_pending();
        self.run.confirm_items();
        let diagnosis = Diagnosis::of(self.run, self.runs);
        let (problems, next) = advice::advise(&diagnosis);
        Diagnosis { problems, next, ..diagnosis }
    }

    fn known(&mut self, line: Line, process: Option<&str>) {
        match line {
            Line::Greeting => _ = self.announced.get_or_insert_default(),
            Line::Playbook(name) => self.announced.get_or_insert_default().name_playbook(name),
            Line::Play(name) => self.play(name, process),
            Line::Task(name) => {
                self.note_activity();
                self.run.begin_task(text::sanitized(name, LONGEST_NAME));
            }
            Line::Recap => {
                self.note_activity();
                self.run.recapped = true;
            }
            Line::Error(message) => self.error(message),
            Line::UnknownHost(name) if self.unknown_hosts.len() < MOST_UNKNOWN_HOSTS => {
                self.unknown_hosts.push(text::sanitized(name, LONGEST_NAME));
            }
            // Standard error that was saved after standard output belongs to no task.
            _ if self.run.recapped => {}
            Line::Passed(host) => {
                self.note_activity();
                self.run.passed(host);
            }
            Line::Failed(failure) => {
                self.note_activity();
                self.pending = Some(Pending {
                    host: failure.host.to_owned(),
                    delegate: failure.delegate.map(str::to_owned),
                    kind: failure.kind,
                    result: failure.result.to_owned(),
                    line: self.lines,
                });
            }
            Line::Retrying(task) => self.run.retrying = Some(text::sanitized(task, LONGEST_NAME)),
            Line::NoHostsMatched => self.run.plays_with_hosts.0 = self.run.plays_with_hosts.1,
            Line::NoMoreHosts => self.run.halted = true,
            Line::RetryFile(path) => self.run.invocation.note_retry_file(path),
            Line::UnknownHost(_) | Line::Ignoring | Line::Other => {}
        }
    }

    fn other(&mut self, line: &str, between_runs: bool) {
        if between_runs && let Some((host, counts)) = syntax::row(line) {
            // The end of a log may have been pasted without the banner.
            if !self.run.recapped {
                self.known(Line::Recap, None);
            }
            return self.run.row(host, counts);
        }
        if let Some(invocation) = Invocation::echoed(line) {
            self.finish_pending();
            self.unknown_hosts.clear();
            self.announced = Some(invocation);
        } else if let Some(pending) = &mut self.pending {
            append(&mut pending.result, line, LONGEST_LINE);
        } else if let Some(error) = &mut self.run.error {
            append(error, line, LONGEST_ERROR);
        } else if self.runs == 0
            && let Some(mark) = pattern!(r"\sERROR! ").find(line)
        {
            // No banner came to learn the prefix from.
            self.error(&line[mark.end()..]);
        }
    }

    fn play(&mut self, name: &str, process: Option<&str>) {
        let other_process = self.process.as_deref() != process;
        self.process = process.map(str::to_owned);
        // A run goes on after some errors, such as that of an included file.
        let ends_it = |error: &str| self.run.at.play == 0 || error.starts_with("User interrupted");
        let has_ended = self.run.error.as_deref().is_some_and(ends_it);
        if other_process || self.announced.is_some() || has_ended {
            self.begin_run();
        }
        self.note_activity();
        let run = &mut self.run;
        run.confirm_items();
        run.at.play += 1;
        run.removing = run.invocation.note_play(name);
        run.plays_with_hosts = (run.at.play, run.plays_with_hosts.0);
        run.halted = false;
    }

    fn error(&mut self, message: &str) {
        let over = self.runs == 0 || self.run.recapped || self.announced.is_some();
        if over && message.starts_with("Task failed") {
            return;
        }
        if over {
            self.begin_run();
        }
        self.run.error = Some(text::head(message, LONGEST_ERROR).to_owned());
    }

    /// Called for each line that shows a run to be under way. It begins a new run if the last one
    /// has ended.
    fn note_activity(&mut self) {
        if self.runs == 0 || self.run.recapped {
            self.begin_run();
        }
        // From ansible-core 2.19 on, an error also comes before each failed result.
        self.run.error = None;
        self.announced = None;
    }

    fn begin_run(&mut self) {
        self.runs += 1;
        self.run = Run::default();
        self.run.invocation = self.announced.take().unwrap_or_default();
        self.run.unknown_hosts = std::mem::take(&mut self.unknown_hosts);
    }

    fn finish_pending(&mut self) {
        if let Some(pending) = self.pending.take() {
            self.run.failed(pending);
        }
    }

    fn ignore(&mut self) {
        self.run.error = None;
        match self.pending.take() {
            Some(pending) if pending.kind != Kind::Item => self.run.passed(&pending.host),
            item => {
                item.inspect(|item| self.run.passed(&item.host));
                self.run.ignore_items();
            }
        }
    }
}

fn append(text: &mut String, line: &str, most: usize) {
    if text.len() < most {
        text.extend(["\n", line]);
    }
}
