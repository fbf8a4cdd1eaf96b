use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, invalid, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}
displayed_as_stored!(Effect);

impl FromStr for Effect {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "noschedule" => Ok(Self::NoSchedule),
            "prefernoschedule" => Ok(Self::PreferNoSchedule),
            "noexecute" => Ok(Self::NoExecute),
            _ => Err(invalid!(
                "{text:?} is not a taint effect; {}",
                names::suggest(text, ["NoSchedule", "PreferNoSchedule", "NoExecute"])
            )),
        }
    }
}

/// A taint, written as kubectl writes it: `key=value:Effect` or `key:Effect`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}
stored_as_text!(Taint);

impl Taint {
    /// A node holds one taint for each key and effect; this names that place.
    pub fn slot(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }

    pub fn same_slot(&self, other: &Taint) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

impl FromStr for Taint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some((pair, effect)) = text.rsplit_once(':') else {
            return Err(invalid!("the taint {text:?} has no effect; try \"{text}:NoSchedule\""));
        };
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        names::check_label(key, value)?;
        Ok(Self { key: key.into(), value: value.into(), effect: effect.parse()? })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => write!(f, "{}:{}", self.key, self.effect),
            value => write!(f, "{}={value}:{}", self.key, self.effect),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_writes() {
        for text in ["gpu=true:NoSchedule", "example.com/spot:PreferNoSchedule"] {
            assert_eq!(text.parse::<Taint>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn says_how_to_mend_a_taint() {
        let error = |text: &str| text.parse::<Taint>().unwrap_err().0;
        assert!(error("gpu=true").ends_with("try \"gpu=true:NoSchedule\""));
        assert!(error("gpu:NoSchedul").ends_with("did you mean \"NoSchedule\"?"));
        assert!(error("=x:NoSchedule").contains("not a valid key"));
    }
}
