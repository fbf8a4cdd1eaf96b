//! Real cloud-init on a lab's host, so that the host can stand behind a cloud's server.

use std::fs::File;
use std::io::{Seek, Write};

use anyhow::{Context, Result};
use serde_json::json;

use crate::step::tool;
use crate::{Lab, parts};

const FIRST_BOOT: &str = include_str!("../assets/cloud-init.sh");
const SEED: &str = "/var/lib/cloud/seed/nocloud";

impl Lab {
    /// Does on a running host what the first boot of a server with this name and user data would, and
    /// returns what cloud-init printed. Fails if the user data breaks cloud-init's schema, or fails.
    pub fn run_user_data(&self, node: &str, name: &str, user_data: &str) -> Result<String> {
        let host = self.host(node)?.name();
        let log = self.folder.log(&format!("{host}-cloud-init"));
        let feed = |line: &str, input: File| log.run(self.ssh(&host, &[line])?.stdin(input));
        let run = || {
            // Only its programs: with no unit and no generator, nothing starts it but this.
            let archive = tempfile::NamedTempFile::new()?;
            let mut pack = tool("tar");
            pack.arg("--create").arg("--file").arg(archive.path());
            log.run(pack.args(["usr/bin", "usr/lib"]).current_dir(parts::cloud_init()?))?;
            feed("tar --extract --directory /", archive.reopen()?)?;

            let meta_data = json!({"instance-id": name, "local-hostname": name}).to_string();
            for (file, text) in [("meta-data", &*meta_data), ("user-data", user_data)] {
                feed(&format!("umask 077; mkdir -p {SEED}; cat >{SEED}/{file}"), holding(text)?)?;
            }
            // At boot there is no login's environment, and so no HOME.
            let line =
                "cat >/run/first-boot.sh; cd /; env -i PATH=\"$PATH\" bash /run/first-boot.sh";
            feed(line, holding(FIRST_BOOT)?)?;
            anyhow::Ok(log.text())
        };
        run().with_context(|| format!("cannot run the user data of {name} on {host}"))
    }
}

fn holding(text: &str) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}
