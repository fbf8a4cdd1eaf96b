//! A server for a demo that is kept. It ends with the sandbox, whose `down` deletes the site file.

use std::path::Path;
use std::process::{Command, Stdio};

use poolkeeper_files::site::FILE_NAME;
use serde_json::{Deserializer, Value};

use crate::error::{Error, Result};

/// Returns the dashboard's address, with its token.
pub async fn start(program: &Path, dir: &Path) -> Result<String> {
    let (site, log) = (dir.join(FILE_NAME), dir.join("serve.log"));
    let cannot = |cause: &dyn std::fmt::Display| {
        let dir = dir.display();
        Error::failed(format!("the sandbox is up in {dir}, but its dashboard is not: {cause}"))
    };
    let mut serve = Command::new(program);
    serve.args(["serve", "--listen=127.0.0.1:0", "--output=json", "--site"]).arg(&site);
    serve.arg("--while-exists").arg(&site).env_remove(poolkeeper_exec::SERVER_TOKEN_VARIABLE);
    let errors = std::fs::File::create(&log).map_err(|error| cannot(&error))?;
    let child = serve.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors).spawn();
    let printed = child.map_err(|error| cannot(&error))?.stdout;
    let read = tokio::task::spawn_blocking(|| {
        let result = Deserializer::from_reader(printed?).into_iter::<Value>().next()?.ok()?;
        result["dashboard"].as_str().map(str::to_owned)
    });
    read.await.ok().flatten().ok_or_else(|| cannot(&format!("see {}", log.display())))
}
