//! Columns as kubectl prints them: no borders, so that awk and grep work.

use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};
use itertools::Itertools;

use super::{Stream, inert};

/// An empty cell shows as a dash, so that every row has every column.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let tidy =
        |cell: String| if cell.is_empty() { "-".into() } else { inert(&cell).replace('\n', " ") };
    let rows: Vec<[String; N]> = std::iter::once(header.map(str::to_owned))
        .chain(rows.into_iter().map(|row| row.map(tidy)))
        .collect();
    let width =
        |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let roomy = widths.iter().sum::<usize>() + 3 * (N - 1);
    let cramped = Term::stdout().size_checked().is_some_and(|(_, room)| roomy > room.into());
    let gap = if cramped { "  " } else { "   " };
    let mut lines = rows.iter().enumerate().map(|(number, row)| {
        let mut cells =
            row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        let line = cells.join(gap).trim_end().to_owned();
        if number == 0 { style(line).bold().to_string() } else { line }
    });
    lines.join("\n")
}

/// Cuts lines that would wrap on a terminal. A pipe gets them whole.
pub fn fitted(table: String) -> String {
    match Term::stdout().size_checked() {
        Some((_, width)) => lines(table.lines().map(|line| truncate_str(line, width.into(), "…"))),
        None => table,
    }
}

/// A name and a value on each line. Empty values are left out.
pub fn fields<const N: usize>(fields: [(&str, String); N]) -> String {
    let width = fields.iter().map(|(name, _)| name.len() + 1).max().unwrap_or(0);
    let mut lines = fields.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| {
        let value = inert(value).replace('\n', &format!("\n{}  ", " ".repeat(width)));
        let name = style(format!("{:width$}", format!("{name}:"))).bold();
        Stream::Results.wrap(&format!("{name}  {value}"), width + 2)
    });
    lines.join("\n")
}

pub fn lines(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    items.into_iter().join("\n")
}
