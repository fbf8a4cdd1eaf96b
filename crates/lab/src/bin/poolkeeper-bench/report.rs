//! Timing contenders in turn, and showing the result.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::process::Cost;

/// One way of doing the job. It is given the round's number, and returns the time that counts.
pub type Contender<'a> = (&'a str, &'a dyn Fn(u32) -> Result<Duration>);

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|_| started.elapsed())
}

pub struct Report {
    title: String,
    rows: Vec<Row>,
    /// What follows from the table.
    pub conclusion: Option<String>,
}

#[derive(Default)]
struct Row {
    name: String,
    /// Sorted.
    seconds: Vec<f64>,
    peak_megabytes: Option<f64>,
}

impl Report {
    pub fn new(title: String) -> Self {
        Self { title, rows: Vec::new(), conclusion: None }
    }

    /// Round 0 warms up and does not count. Each round starts with the next contender, so that
    /// neither their order nor a change in the machine's load favours one.
    pub fn of_rounds(title: String, rounds: u32, contenders: &[Contender]) -> Result<Report> {
        let mut report = Self::new(title);
        contenders.iter().for_each(|(name, _)| _ = report.row(name));
        for round in 0..=rounds {
            for turn in 0..contenders.len() {
                let (name, contender) = contenders[(turn + round as usize) % contenders.len()];
                let seconds = contender(round)?.as_secs_f64();
                match round {
                    0 => eprintln!("bench: warm-up: {name}: {seconds:.2} s"),
                    _ => report.add(name, seconds),
                }
            }
        }
        Ok(report)
    }

    /// Rows are in the order in which they are first named.
    fn row(&mut self, name: &str) -> &mut Row {
        let at = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Row { name: name.into(), ..Row::default() });
            self.rows.len() - 1
        });
        &mut self.rows[at]
    }

    pub fn add(&mut self, name: &str, seconds: f64) {
        let all = &mut self.row(name).seconds;
        all.insert(all.partition_point(|other| *other < seconds), seconds);
        eprintln!("bench: run {}: {name}: {seconds:.2} s", all.len());
    }

    pub fn add_cost(&mut self, name: &str, cost: &Cost) {
        self.add(name, cost.time.as_secs_f64());
        let peak = self.row(name).peak_megabytes.get_or_insert(0.0);
        *peak = peak.max(cost.peak_megabytes);
    }

    /// In seconds, by the row's place.
    pub fn median_of(&self, row: usize) -> f64 {
        median(&self.rows[row].seconds)
    }

    /// In megabytes, over all runs.
    pub fn peak_of(&self, row: usize) -> f64 {
        self.rows[row].peak_megabytes.unwrap_or_default()
    }
}

fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let build = if cfg!(debug_assertions) { "debug" } else { "release" };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        writeln!(f, "{}; a {build} build on {cores} cores.\n", self.title)?;
        let has_peaks = self.rows.iter().any(|row| row.peak_megabytes.is_some());
        let (heading, rule) = if has_peaks { (" Peak memory, MB |", "---|") } else { ("", "") };
        writeln!(
            f,
            "| Seconds | Median | Fastest | Slowest | Runs |{heading}\n|---|---|---|---|---|{rule}"
        )?;
        for Row { name, seconds, peak_megabytes } in &self.rows {
            if let (Some(fastest), Some(slowest)) = (seconds.first(), seconds.last()) {
                let (median, runs) = (median(seconds), seconds.len());
                let digits = if median < 0.2 { 3 } else { 2 };
                let peak = peak_megabytes.map(|peak| format!(" {peak:.0} |")).unwrap_or_default();
                writeln!(
                    f,
                    "| {name} | {median:.digits$} | {fastest:.digits$} | {slowest:.digits$} | {runs} |{peak}"
                )?;
            }
        }
        self.conclusion.iter().try_for_each(|conclusion| writeln!(f, "\n{conclusion}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_is_left_out_and_each_contender_keeps_its_own_times() {
        let uneven = |round| Ok(Duration::from_secs([99, 8, 1, 4, 2][round as usize]));
        let steady = |_| Ok(Duration::from_secs(5));
        let report = Report::of_rounds("Two".into(), 4, &[("a", &uneven), ("b", &steady)]);
        let text = report.unwrap().to_string();
        let rows = "| a | 3.00 | 1.00 | 8.00 | 4 |\n| b | 5.00 | 5.00 | 5.00 | 4 |\n";
        assert!(text.ends_with(rows), "{text}");
    }
}
