//! What add-host and remove-host share: show the diff, ask, save.

use std::io::IsTerminal;
use std::path::Path;

use poolkeeper_ansible::{Editor, is_secret, typed_value, without_secrets};
use serde_json::{Value, json};

use super::{Source, remark, warn_about};
use crate::change::{Consent, confirm};
use crate::commands::Global;
use crate::error::Result;
use crate::output::{self, Format, Stream};

/// How often an edit that nobody is asked about starts again after someone else's save.
const MOST_TRIES: usize = 50;

#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    pub value: Value,
    typed: String,
}

pub fn assignment(text: &str) -> Result<Assignment, Box<dyn std::error::Error + Send + Sync>> {
    let (name, typed) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok(Assignment { name: name.into(), value: typed_value(typed)?, typed: typed.into() })
}

impl Assignment {
    /// A version such as 1.30 loses its zero.
    pub fn surprise(&self) -> Option<String> {
        let Self { name, value, typed } = self;
        let listed = value.to_string();
        (value.is_number() && listed != *typed && !is_secret(name)).then(|| {
            format!("{name} is the number {value}; for text, pass --var '{name}=\"{typed}\"'")
        })
    }
}

pub struct Edit<'a> {
    pub source: &'a Source,
    pub host: &'a str,
    pub consent: Consent,
}

pub struct Outcome {
    pub notes: Vec<String>,
    /// What to say once it is saved, and where there is nothing to save.
    pub done: String,
    pub needless: String,
}

impl Edit<'_> {
    pub fn run(self, global: &Global, edit: impl Fn(&mut Editor) -> Result<Outcome>) -> Result {
        let (path, dialect) = self.source.locate(global)?;
        let Consent { yes, dry_run } = self.consent;
        // The command names the whole edit, so a script needs no --yes.
        let asks = !yes && !dry_run && std::io::stdin().is_terminal();
        let mut tries = 1..MOST_TRIES;
        loop {
            let mut editor = Editor::open(&path, dialect)?;
            let before = editor.inventory().clone();
            let mut outcome = edit(&mut editor)?;
            outcome.notes.extend_from_slice(editor.notes());
            let files: Vec<_> = editor.changes().into_iter().map(|change| change.path).collect();
            let diff = without_secrets(&editor.diff(Path::new(""), 2));
            let present = || {
                warn_about(&before);
                match global.output {
                    Format::Table => output::show(coloured(&diff, Stream::Results)),
                    _ if asks => output::tell(coloured(&diff, Stream::Progress)),
                    _ => {}
                }
                outcome.notes.iter().for_each(|note| remark("note", note));
            };
            let saves = !dry_run && !files.is_empty();
            // Deleting the host's file of variables is more than the command names, so that needs a
            // yes.
            let asks =
                asks || (!yes && editor.changes().iter().any(|change| change.after.is_none()));
            if saves && asks {
                present();
                confirm(self.consent)?;
            }
            match if saves { editor.save() } else { Ok(()) } {
                Err(error) if error.is_conflict() && !asks && tries.next().is_some() => continue,
                saved => saved?,
            }
            if !(saves && asks) {
                present();
            }
            output::tell(output::inert(&match (files.is_empty(), dry_run) {
                (true, _) => format!("Nothing to do: {}.", outcome.needless),
                (_, true) => "This was a dry run, so nothing was changed.".into(),
                _ => format!("{}.", outcome.done),
            }));
            let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
            let result = json!({
                "host": self.host, "changed": saves, "files": files, "diff": diff, "notes": outcome.notes,
            });
            return global.output.print(&result, String::new);
        }
    }
}

fn coloured(diff: &str, stream: Stream) -> String {
    let paint = |line: &str| {
        let style = match line.as_bytes() {
            [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => stream.style().bold(),
            [b'+', ..] => stream.style().green(),
            [b'-', ..] => stream.style().red(),
            [b'@', ..] => stream.style().dim(),
            _ => stream.style(),
        };
        style.apply_to(output::inert(line)).to_string()
    };
    output::table::lines(diff.lines().map(paint))
}
