use std::io::{IsTerminal, Write};

use super::Consent;
use crate::error::{Error, Result};
use crate::output;

/// Returns only on a yes. Input that is not a terminal is never taken for one.
pub fn confirm(consent: Consent) -> Result<()> {
    ask(consent, false).map(drop)
}

/// The same, and says whether the answer was to remember the plan's losses too.
pub fn ask(consent: Consent, offers_to_remember: bool) -> Result<bool> {
    if consent.yes {
        return Ok(false);
    }
    if !std::io::stdin().is_terminal() {
        return Err(Error::invalid(
            "nothing was changed: there is no terminal to ask on; to go ahead, pass --yes",
        ));
    }
    if offers_to_remember {
        output::tell("To accept those losses from now on too, answer \"remember\".");
    }
    _ = write!(std::io::stderr(), "Go ahead? [y/N] ");
    let mut answer = String::new();
    _ = std::io::stdin().read_line(&mut answer);
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(false),
        "r" | "remember" if offers_to_remember => Ok(true),
        _ => Err(Error::failed("not approved; nothing was changed")),
    }
}
