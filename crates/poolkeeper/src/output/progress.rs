//! A run's progress: a live row for each machine on a terminal, and plain lines in a pipe.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::time::{Duration, Instant};

use console::{Term, style, truncate_str};
use poolkeeper_engine::is_routine;
use poolkeeper_model::{Action, Interval, LogEntry, Stage, Step};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{inert, tell};

const FRAME: Duration = Duration::from_millis(100);
const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const MOST_ROWS: usize = 20;
/// How long routine work goes on before a pipe hears of it, and how often it then does at most.
const QUIET_FOR: Duration = Duration::from_secs(2);

/// Shows entries until their sender is dropped.
pub async fn follow(steps: &[Step], mut entries: UnboundedReceiver<LogEntry>) {
    let (terminal, began) = (Term::stderr(), Instant::now());
    let width = steps.iter().map(|step| step.machine.len()).max().unwrap_or(0);
    if !terminal.is_term() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return plain_lines(entries, width).await;
    }
    let mut board = Board::new(steps, width);
    let mut frames = tokio::time::interval(FRAME);
    frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        tokio::select! {
            entry = entries.recv() => match entry {
                Some(entry) => board.take(entry),
                None => return board.draw(&terminal, None),
            },
            _ = frames.tick() => {
                let frame = (began.elapsed().as_millis() / FRAME.as_millis()) as usize;
                board.draw(&terminal, Some(SPINNER[frame % SPINNER.len()]));
            }
        }
    }
}

async fn plain_lines(mut entries: UnboundedReceiver<LogEntry>, width: usize) {
    let began = Instant::now();
    let print = |entry: &LogEntry| {
        tell(format!("{:>6.1}s  {}", began.elapsed().as_secs_f32(), line(entry, width)));
    };
    // Each machine's newest routine entry, and since when one has been held back.
    let mut held: BTreeMap<String, (Instant, LogEntry)> = BTreeMap::new();
    let mut ticks = tokio::time::interval(FRAME);
    loop {
        tokio::select! {
            entry = entries.recv() => match entry {
                Some(entry) if is_routine(&entry) => {
                    let since = held.get(&entry.machine).map_or_else(Instant::now, |held| held.0);
                    held.insert(entry.machine.clone(), (since, entry));
                }
                Some(entry) => {
                    held.remove(&entry.machine);
                    print(&entry);
                }
                None => return held.values().for_each(|(_, entry)| print(entry)),
            },
            _ = ticks.tick() => {
                let due = held.extract_if(.., |_, (since, _)| since.elapsed() >= QUIET_FOR);
                due.for_each(|(_, (_, entry))| print(&entry));
            }
        }
    }
}

/// An entry as a plain line, with the machine's name padded to `width`.
pub fn line(entry: &LogEntry, width: usize) -> String {
    let text = inert(&entry.text).replace('\n', "\n           ");
    if entry.machine.is_empty() {
        text
    } else {
        format!("{:width$}  {text}", inert(&entry.machine))
    }
}

/// In the order in which rows get a place when there are too many.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Failed,
    Working,
    #[default]
    Waiting,
    Done,
}

#[derive(Default)]
struct Row {
    machine: String,
    last_action: Option<Action>,
    state: State,
    text: String,
    began: Option<Instant>,
    took: Duration,
}

#[derive(Default)]
struct Board {
    rows: Vec<Row>,
    by_machine: HashMap<String, usize>,
    width: usize,
    /// Lines that go above the rows and stay there.
    notices: Vec<String>,
    drawn: usize,
}

impl Board {
    fn new(steps: &[Step], width: usize) -> Self {
        let mut board = Self { width, ..Self::default() };
        steps.iter().for_each(|step| board.row(&step.machine).last_action = Some(step.action));
        board
    }

    fn row(&mut self, machine: &str) -> &mut Row {
        let index = *self.by_machine.entry(machine.to_owned()).or_insert(self.rows.len());
        if index == self.rows.len() {
            let (machine, text) = (inert(machine), "waiting".to_owned());
            self.rows.push(Row { machine, text, ..Row::default() });
        }
        &mut self.rows[index]
    }

    fn take(&mut self, entry: LogEntry) {
        if entry.machine.is_empty() {
            return self.notices.push(inert(&entry.text));
        }
        let row = self.row(&entry.machine);
        row.state = match entry.stage {
            Stage::Failed => State::Failed,
            Stage::Done if row.last_action.is_none_or(|last| Some(last) == entry.action) => {
                State::Done
            }
            _ => State::Working,
        };
        row.text = inert(&entry.text).replace('\n', " ");
        row.took = row.began.get_or_insert_with(Instant::now).elapsed();
    }

    /// With no `spinner`, this is the last frame.
    fn draw(&mut self, terminal: &Term, spinner: Option<&str>) {
        let (height, columns) = terminal.size();
        let room = usize::from(height).saturating_sub(3).clamp(1, MOST_ROWS);
        let mut shown: Vec<&Row> = self.rows.iter().collect();
        let mut lines = Vec::new();
        if shown.len() > room {
            let count = |state| self.rows.iter().filter(|row| row.state == state).count();
            let (done, failed) = (count(State::Done), count(State::Failed));
            lines.push(format!("  {done} of {} nodes done, {failed} failed", self.rows.len()));
            shown.sort_by_key(|row| row.state);
            shown.truncate(room);
        }
        lines.splice(..0, shown.iter().map(|row| row.render(self.width, spinner)));

        // One write, over the last frame, so that nothing flickers.
        let mut frame =
            if self.drawn > 0 { format!("\r\x1b[{}A", self.drawn) } else { String::new() };
        let fitted = lines.iter().map(|line| {
            truncate_str(line, usize::from(columns).saturating_sub(1), "…").into_owned()
        });
        for line in self.notices.drain(..).chain(fitted) {
            frame += &format!("\x1b[2K{line}\n");
        }
        self.drawn = lines.len();
        _ = std::io::stderr().write_all(frame.as_bytes());
    }
}

impl Row {
    fn render(&self, width: usize, spinner: Option<&str>) -> String {
        let elapsed = self.began.map_or(self.took, |at| at.elapsed());
        let (icon, took) = match (self.state, spinner) {
            (State::Done, _) => (style("✓").green(), self.took),
            (State::Failed, _) => (style("✗").red(), self.took),
            (State::Working, Some(spinner)) => (style(spinner).cyan(), elapsed),
            _ => (style("·").dim(), elapsed),
        };
        let time = match took.as_secs() {
            _ if self.began.is_none() => String::new(),
            ..60 => format!("{:.1}s", took.as_secs_f32()),
            seconds => Interval::seconds(seconds).to_string(),
        };
        let time = style(format!("{time:>6}")).for_stderr().dim();
        format!("  {} {:width$} {time}  {}", icon.for_stderr(), self.machine, self.text)
    }
}
