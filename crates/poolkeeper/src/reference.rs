//! Holds the manual to the code. `POOLKEEPER_REWRITE=1` writes the pages in docs/reference anew.

use std::path::Path;

use clap::{Arg, Command};
use itertools::Itertools;
use poolkeeper_files::yaml::schema::essence;
use poolkeeper_files::{pools, site};
use serde_json::Value;

use crate::commands::command_line;

const NOTICE: &str =
    "<!-- Made from the code by: POOLKEEPER_REWRITE=1 cargo test --bin poolkeeper reference -->";

/// Help text is no Markdown.
fn plain(text: &str) -> String {
    text.replace('|', r"\|").replace('<', r"\<").replace('*', r"\*")
}

fn cell(text: &str) -> String {
    plain(&text.split_whitespace().join(" "))
}

fn row_of_argument(argument: &Arg) -> String {
    let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let help = argument.get_long_help().or(argument.get_help()).unwrap_or_default().to_string();
    let mut sentences: Vec<String> =
        help.split("\n\n").map(|sentence| sentence.trim_end_matches('.').to_owned()).collect();
    let choices = argument.get_possible_values().into_iter().filter(|choice| !choice.is_hide_set());
    let choices: Vec<String> = choices.map(|choice| format!("`{}`", choice.get_name())).collect();
    if argument.get_action().takes_values() {
        sentences.extend((!choices.is_empty()).then(|| format!("One of {}", choices.join(", "))));
        let defaults = argument.get_default_values().iter();
        sentences.extend(defaults.map(|value| format!("The default is `{}`", value.display())));
    }
    sentences.extend(argument.get_env().map(|name| format!("Also `${}`", name.display())));
    let name = format!("{short}{argument}").replace('|', r"\|");
    format!("| `{name}` | {}. |\n", cell(&sentences.join(". ")))
}

fn section(mut command: Command) -> String {
    let name = command.get_bin_name().unwrap_or_default().to_owned();
    let usage = command.render_usage().to_string().replace("Usage: ", "");
    let about = command.get_long_about().or(command.get_about()).unwrap_or_default().to_string();
    let is_its_own = |argument: &&Arg| {
        !argument.is_hide_set()
            && (name == "poolkeeper" || !(argument.is_global_set() || argument.get_id() == "help"))
    };
    let rows: String = command.get_arguments().filter(is_its_own).map(row_of_argument).collect();
    let head = if rows.is_empty() { "" } else { "\n| Argument | Meaning |\n|---|---|\n" };
    format!("\n## {name}\n\n{}\n\n```text\n{usage}\n```\n{head}{rows}", plain(&about))
}

fn commands() -> String {
    let all = command_line::documented().into_iter().enumerate();
    let shown = all.filter(|(at, command)| *at == 0 || !command.has_subcommands());
    format!("# Commands\n{}", shown.map(|(_, command)| section(command)).collect::<String>())
}

fn type_of(schema: &Value) -> String {
    let (schema, kind) = essence(schema);
    let words = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let words: Vec<String> = words.map(|word| format!("`{word}`")).collect();
    match kind {
        _ if !words.is_empty() => words.join(", "),
        _ if schema["x-kubernetes-int-or-string"] == true => "number or percentage".into(),
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some("object") => "map".into(),
        Some("string") => "text".into(),
        other => other.unwrap_or("any").into(),
    }
}

/// A row for each field below this one.
fn rows_of_fields(path: &str, schema: &Value) -> String {
    let schema = essence(schema).0;
    let mut rows = String::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        // The rest are the document's heading, and what is only there to be ignored.
        if essence(field).1.is_none() {
            continue;
        }
        let path = format!("{path}.{name}");
        let is_required =
            schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
        let default = match &field["default"] {
            _ if is_required => "required".into(),
            Value::Null | Value::Object(_) | Value::Array(_) => String::new(),
            Value::String(text) => format!("`{text}`"),
            other => format!("`{other}`"),
        };
        let about = field["description"].as_str().or(essence(field).0["description"].as_str());
        let (kind, about) = (type_of(field), cell(about.unwrap_or_default()));
        rows += &format!("| `{}` | {kind} | {default} | {about} |\n", &path[1..]);
        rows += &rows_of_fields(&path, field);
    }
    for (key, suffix) in [("items", "[]"), ("additionalProperties", ".NAME")] {
        if schema[key].is_object() {
            rows += &rows_of_fields(&format!("{path}{suffix}"), &schema[key]);
        }
    }
    rows
}

fn fields(title: &str, guide: &str, schema: &Value) -> String {
    format!(
        "# Fields of the {title}\n\nFor examples, see [the guide](../{guide}).\n\n\
         | Field | Type | Default | Meaning |\n|---|---|---|---|\n{}",
        rows_of_fields("", schema)
    )
}

#[test]
fn the_reference_pages_are_what_the_code_says() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference");
    for (name, text) in [
        ("commands.md", commands()),
        ("site.md", fields("site file", "site.md", &site::schema())),
        ("pools.md", fields("pools file", "pools.md", &pools::schema())),
    ] {
        let (path, text) = (folder.join(name), format!("{NOTICE}\n\n{text}"));
        if std::env::var_os("POOLKEEPER_REWRITE").is_some() {
            crate::output::file::write_atomically(&path, &text, true).unwrap();
        }
        let written = std::fs::read_to_string(&path).unwrap_or_default();
        assert!(written == text, "docs/reference/{name} is out of date; see its first line");
    }
}

fn pages_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let below = |path: std::path::PathBuf| if path.is_dir() { pages_in(&path) } else { vec![path] };
    let files = entries.flat_map(below);
    files.filter(|path| path.extension().is_some_and(|suffix| suffix == "md")).collect()
}

/// Each with its text.
fn manual() -> impl Iterator<Item = (std::path::PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = pages_in(&top.join("docs")).into_iter().chain([top.join("README.md")]);
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap()))
}

#[test]
fn every_command_in_the_manual_parses() {
    let mut count = 0;
    for (page, text) in manual() {
        let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        let lines = blocks.map(|block| block.replace("\\\n", " ")).collect::<String>();
        for line in lines.lines().filter(|line| line.starts_with("poolkeeper ")) {
            let is_an_argument = |word: &String| !["|", ">", "&"].contains(&word.as_str());
            let words = shlex::split(line).unwrap().into_iter().take_while(is_an_argument);
            let parsed = command_line::grammar().try_get_matches_from(words);
            assert!(parsed.is_ok(), "{}: {line}: {}", page.display(), parsed.unwrap_err());
            count += 1;
        }
    }
    assert!(count > 50);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor_of = |heading: &str| {
        let kept = heading.trim_start_matches(['#', ' ']).to_lowercase();
        kept.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
    };
    for (page, text) in manual() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor)
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_anchor()),
                "{}: {link}",
                page.display()
            );
        }
    }
}
