//! What holds of the arguments of every command.

use std::any::TypeId;
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Arg, Command, CommandFactory, Parser};

use super::Cli;

const PLUGIN: &str = "kubectl-poolkeeper";

pub fn grammar() -> Command {
    Cli::command().bin_name("poolkeeper")
}

/// Every command that is not hidden, each before those below it.
pub fn documented() -> Vec<Command> {
    fn with_those_below(command: &Command) -> Vec<Command> {
        let below = command.get_subcommands().filter(|below| !below.is_hide_set());
        std::iter::once(command.clone()).chain(below.flat_map(with_those_below)).collect()
    }
    let mut all = grammar().disable_help_subcommand(true);
    all.build();
    with_those_below(&all)
}

/// Exits on wrong usage, and after help.
pub fn parse<T: Parser>() -> T {
    let mut command = knowing_home(T::command());
    let called = std::env::args_os().next().unwrap_or_default();
    if Path::new(&called).ends_with(PLUGIN) {
        command = command.bin_name("kubectl poolkeeper");
    }
    let parsed = T::from_arg_matches(&command.get_matches_mut());
    parsed.unwrap_or_else(|error| error.format(&mut command).exit())
}

/// A shell leaves the `~` in `--site=~/prod`, in quotes, and in a variable that a service sets.
fn knowing_home(command: Command) -> Command {
    let at_home = |path: PathBuf| poolkeeper_exec::resolve_path(Path::new(""), &path);
    let adjust = |arg: Arg| match arg.get_value_parser().type_id() == TypeId::of::<PathBuf>() {
        true => arg.value_parser(PathBufValueParser::new().map(at_home)),
        false => arg,
    };
    command.mut_args(adjust).mut_subcommands(knowing_home)
}
