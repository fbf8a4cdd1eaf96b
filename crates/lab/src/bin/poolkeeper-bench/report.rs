//! Timing contenders in turn, and showing the result.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;

/// One way of doing the job. It is given the round's number, and returns the time that counts.
pub type Contender<'a> = (&'a str, &'a dyn Fn(u32) -> Result<Duration>);

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|_| started.elapsed())
}

pub struct Report {
    title: String,
    /// Each contender's seconds, sorted.
    rows: Vec<(String, Vec<f64>)>,
    /// What follows from the table.
    pub conclusion: Option<String>,
}

impl Report {
    /// Round 0 warms up and does not count. Each round starts with the next contender, so that
    /// neither their order nor a change in the machine's load favours one.
    pub fn of_rounds(title: String, rounds: u32, contenders: &[Contender]) -> Result<Report> {
        let mut rows: Vec<_> =
            contenders.iter().map(|(name, _)| (name.to_string(), Vec::new())).collect();
        for round in 0..=rounds {
            for turn in 0..contenders.len() {
                let index = (turn + round as usize) % contenders.len();
                let (name, contender) = contenders[index];
                let seconds = contender(round)?.as_secs_f64();
                if round == 0 {
                    eprintln!("bench: warm-up: {name}: {seconds:.2} s");
                } else {
                    eprintln!("bench: round {round} of {rounds}: {name}: {seconds:.2} s");
                    rows[index].1.push(seconds);
                }
            }
        }
        rows.iter_mut().for_each(|(_, seconds)| seconds.sort_by(f64::total_cmp));
        Ok(Report { title, rows, conclusion: None })
    }

    /// In seconds, by the contender's place in the list.
    pub fn median_of(&self, contender: usize) -> f64 {
        median(&self.rows[contender].1)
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
        writeln!(f, "| Seconds | Median | Fastest | Slowest | Runs |\n|---|---|---|---|---|")?;
        for (name, seconds) in &self.rows {
            if let (Some(fastest), Some(slowest)) = (seconds.first(), seconds.last()) {
                let (median, runs) = (median(seconds), seconds.len());
                let digits = if median < 0.2 { 3 } else { 2 };
                writeln!(
                    f,
                    "| {name} | {median:.digits$} | {fastest:.digits$} | {slowest:.digits$} | {runs} |"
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
