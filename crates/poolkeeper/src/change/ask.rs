use std::io::{IsTerminal, Write};

use super::Consent;
use crate::error::{Error, Result};

/// Returns only on a yes. Input that is not a terminal is never taken for one.
pub fn confirm(consent: Consent) -> Result<()> {
    if consent.yes {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        return Err(Error::usage(
            "nothing was changed: there is no terminal to ask on; to go ahead, pass --yes",
        ));
    }
    _ = write!(std::io::stderr(), "Go ahead? [y/N] ");
    let mut answer = String::new();
    _ = std::io::stdin().read_line(&mut answer);
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::failed("not approved; nothing was changed")),
    }
}
