use std::str::FromStr;

use crate::{Invalid, invalid};

/// A Kubernetes release, such as 1.34.3.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display,
)]
#[display("{major}.{minor}.{patch}")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}
stored_as_text!(Version);

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// Reads a version that a component reports, which may carry a vendor's suffix.
    pub fn reported(text: &str) -> Option<Self> {
        text.trim().split(['-', '+']).next()?.parse().ok()
    }

    /// Holds a kubelet of this version to the skew policy. Patch releases do not count.
    pub fn check_skew(self, control_plane: Version) -> Result<(), Invalid> {
        if (self.major, self.minor) > (control_plane.major, control_plane.minor) {
            Err(invalid!(
                "kubelet {self} would be newer than the control plane ({control_plane}); upgrade \
                 the control plane first, with `poolkeeper upgrade {self} --control-plane-only`"
            ))
        } else if self.major != control_plane.major || control_plane.minor - self.minor > 3 {
            Err(invalid!(
                "kubelet {self} would be more than three minor versions behind the control plane \
                 ({control_plane}); choose a newer version"
            ))
        } else {
            Ok(())
        }
    }
}

impl FromStr for Version {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let digits = text.strip_prefix(['v', 'V']).unwrap_or(text);
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        match digits.split('.').map(number).collect::<Option<Vec<u32>>>().as_deref() {
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            Some(&[_, _]) => Err(invalid!(
                "the version {text:?} has no patch number; name one release, such as {digits}.0"
            )),
            _ => Err(invalid!("{text:?} is not a Kubernetes version; write it like 1.34.3")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_written_and_reported_versions() {
        assert_eq!("v1.34.3".parse(), Ok(Version::new(1, 34, 3)));
        assert_eq!(Version::reported("v1.30.2+k3s1\n"), Some(Version::new(1, 30, 2)));
        assert!("1.30".parse::<Version>().unwrap_err().0.contains("such as 1.30.0"));
        assert!("1.34.3; reboot".parse::<Version>().is_err());
    }

    #[test]
    fn a_kubelet_trails_by_three_minors_at_most_and_never_leads() {
        let allowed = |minor| Version::new(1, minor, 9).check_skew(Version::new(1, 34, 3)).is_ok();
        assert_eq!([30, 31, 34, 35].map(allowed), [false, true, true, false]);
    }
}
