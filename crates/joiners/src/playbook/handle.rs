//! The name of a detached run, as it is kept in the records of its machines.

use std::str::FromStr;

use derive_more::Display;
use itertools::Itertools;
use jiff::Timestamp;
use poolkeeper_model::{Failure, Interval};

const STAMP: &str = "%Y%m%dT%H%M%S%z";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, derive_more::FromStr)]
#[display(rename_all = "lowercase")]
pub(crate) enum Purpose {
    Join,
    Leave,
    // The parts of an upgrade.
    Download,
    Etcd,
    ControlPlane,
    Proxy,
    AddOns,
    Kubelet,
}

/// Written as `join-20300101T120000+0000-1a2b3c4d on PLACE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{} on {place}", self.id())]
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
        format!("{}-{}-{:08x}", self.purpose, self.started.strftime(STAMP), self.salt)
    }

    pub fn age(&self) -> Interval {
        Interval::between(self.started, Timestamp::now())
    }
}

impl FromStr for Handle {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let parse = || {
            let (id, place) = text.split_once(" on ")?;
            let [purpose, started, salt] = id.split('-').collect_array()?;
            Some(Self {
                purpose: purpose.parse().ok()?,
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
        let handle = Handle::new(Purpose::ControlPlane, "ops@[fd00::1]:22");
        assert_eq!(handle.to_string().parse(), Ok(handle));
        assert!("join-../../x-1 on here".parse::<Handle>().is_err());
    }
}
