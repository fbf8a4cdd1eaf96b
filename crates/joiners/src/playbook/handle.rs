//! The name of a detached run, as it is kept in the records of its machines.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use poolkeeper_model::{Failure, Interval};

const STAMP: &str = "%Y%m%dT%H%M%S%z";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Join,
    Leave,
}

/// Written as `join-20300101T120000+0000-1a2b3c4d on PLACE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handle {
    pub purpose: Purpose,
    pub started: Timestamp,
    salt: u32,
    /// The machine and folder that have it.
    pub place: String,
}

impl Handle {
    pub fn new(purpose: Purpose, place: &str) -> Self {
        let started = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        Self { purpose, started, salt: rand::random(), place: place.to_owned() }
    }

    /// Safe as the name of a folder, whatever the record held.
    pub fn id(&self) -> String {
        let purpose = if self.purpose == Purpose::Join { "join" } else { "leave" };
        format!("{purpose}-{}-{:08x}", self.started.strftime(STAMP), self.salt)
    }

    pub fn age(&self) -> Interval {
        Interval::between(self.started, Timestamp::now())
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.id(), self.place)
    }
}

impl FromStr for Handle {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let parse = || {
            let (id, place) = text.split_once(" on ")?;
            let [purpose, started, salt] = id.split('-').collect::<Vec<_>>()[..] else {
                return None;
            };
            let purposes = [("join", Purpose::Join), ("leave", Purpose::Leave)];
            Some(Self {
                purpose: purposes.into_iter().find(|(word, _)| *word == purpose)?.1,
                started: Timestamp::strptime(STAMP, started).ok()?,
                salt: u32::from_str_radix(salt, 16).ok()?,
                place: place.to_owned(),
            })
        };
        parse().ok_or_else(|| {
            Failure::refused(format!("status.handle {text:?} names no playbook run"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_writes_and_no_path() {
        let handle = Handle::new(Purpose::Leave, "ops@[fd00::1]:22");
        assert_eq!(handle.to_string().parse(), Ok(handle));
        assert!("join-../../x-1 on here".parse::<Handle>().is_err());
    }
}
