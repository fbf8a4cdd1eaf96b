//! Breaking long lines between words, for terminals.

use console::measure_text_width;
use itertools::Itertools;

/// What follows these is a command to copy, and so stays on one line.
const BEFORE_A_COMMAND: [&str; 4] = ["run:", "see:", "try:", "repeat:"];

/// A line that is broken goes on after `indent` spaces.
pub fn wrap(text: &str, width: usize, indent: usize) -> String {
    let mut lines = Vec::new();
    for line in text.split('\n') {
        let mut pieces = pieces(line).into_iter();
        let mut current = pieces.next().unwrap_or_default();
        for piece in pieces {
            let used = measure_text_width(&current);
            if used + 1 + measure_text_width(&piece) > width && used > indent {
                lines.push(std::mem::replace(&mut current, format!("{:indent$}{piece}", "")));
            } else {
                current = format!("{current} {piece}");
            }
        }
        lines.push(current);
    }
    lines.join("\n")
}

/// Words, and commands whole.
fn pieces(line: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    let mut words = line.split(' ');
    while let Some(word) = words.next() {
        pieces.push(word.to_owned());
        if BEFORE_A_COMMAND.contains(&word) {
            let command =
                words.by_ref().take_while_inclusive(|word| !word.ends_with(';')).collect_vec();
            pieces.extend((!command.is_empty()).then(|| command.join(" ")));
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::wrap;

    #[test]
    fn breaks_between_words_and_never_within_a_command() {
        let text = "it is held; to go on, run: poolkeeper node remove web-01; or wait\n  kept   so";
        let lines = [
            "it is held; to go",
            "  on, run:",
            "  poolkeeper node remove web-01;",
            "  or wait",
            "  kept   so",
        ];
        assert_eq!(wrap(text, 18, 2), lines.join("\n"));
        assert_eq!(wrap(text, 200, 2), text);
    }
}
