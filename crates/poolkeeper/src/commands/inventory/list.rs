use std::io::{BufWriter, ErrorKind, Write};

use clap::Args;
use poolkeeper_ansible::Inventory;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::{Source, warn_about};
use crate::commands::Global;
use crate::error::{Error, Exit, Result};
use crate::output::Format;
use crate::output::table::table;

/// Print an inventory as `ansible-inventory --list` does
#[derive(Args)]
pub struct List {
    #[command(flatten)]
    source: Source,
    // Takes the place of the global option, for the sake of its default.
    /// How to print the result
    #[arg(
        long,
        short,
        value_enum,
        ignore_case = true,
        default_value = "json",
        value_name = "FORMAT"
    )]
    output: Format,
}

impl List {
    pub fn run(self, global: &Global) -> Result {
        let (path, dialect) = self.source.locate(global)?;
        let inventory = Inventory::load(&path, dialect)?;
        warn_about(&inventory);
        match global.output {
            Format::Json => match print_json(&inventory) {
                Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                    Err(Error::failed(format!("cannot print the listing: {error}")))
                }
                _ => Ok(Exit::Done),
            },
            format => format.print(&inventory.listing(), || hosts_table(&inventory)),
        }
    }
}

/// Streamed, since every host repeats the variables of its groups.
fn print_json(inventory: &Inventory) -> std::io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
    let layout = PrettyFormatter::with_indent(b"    ");
    inventory.listing().serialize(&mut Serializer::with_formatter(&mut out, layout))?;
    writeln!(out)?;
    out.flush()
}

fn hosts_table(inventory: &Inventory) -> String {
    let row = |host: &str| {
        let vars = inventory.vars_with(host, &[]).unwrap_or_default();
        let address = vars.get("ansible_host").or(vars.get("ansible_ssh_host"));
        let address = address.and_then(|address| address.as_str()).unwrap_or_default();
        let mut groups = inventory.groups_of(host);
        groups.retain(|group| *group != "all");
        [host.to_owned(), address.to_owned(), groups.join(",")]
    };
    table(["HOST", "ADDRESS", "GROUPS"], inventory.hosts().into_iter().map(row))
}
