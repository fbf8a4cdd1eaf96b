use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use derive_more::Display;
use poolkeeper_model::Invalid;
use sha2::{Digest, Sha256};

/// Each kind of key with the signature algorithms that use it, best first.
const KINDS: [(&str, &str); 5] = [
    ("ssh-ed25519", "ssh-ed25519"),
    ("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256"),
    ("ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384"),
    ("ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521"),
    ("ssh-rsa", "rsa-sha2-512,rsa-sha2-256"),
];

/// A host's public key, written as "type base64".
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
#[display("{} {}", KINDS[*kind].0, BASE64_STANDARD.encode(blob))]
pub struct HostKey {
    /// An index into `KINDS`.
    kind: usize,
    blob: Vec<u8>,
}

impl HostKey {
    /// As `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(&self.blob)))
    }

    /// This key's algorithms first, so that a host with several keys shows this one. The others
    /// follow, so that a host without it shows what it has instead.
    pub(super) fn algorithms(&self) -> String {
        let mut algorithms = KINDS.map(|(_, algorithms)| algorithms);
        algorithms[..=self.kind].rotate_right(1);
        algorithms.join(",")
    }
}

impl FromStr for HostKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let mut words = text.split_whitespace();
            let name = words.next()?;
            let kind = KINDS.iter().position(|&(known, _)| known == name)?;
            let blob = BASE64_STANDARD.decode(words.next()?).ok()?;
            // After four bytes of length, a key repeats its type.
            blob.get(4..)?.starts_with(name.as_bytes()).then_some(Self { kind, blob })
        };
        read().ok_or_else(|| {
            "this is not an SSH host key; give its type and its text, as in the host's \
             /etc/ssh/ssh_host_ed25519_key.pub: \"ssh-ed25519 AAAA...\""
                .into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOIDUJY3JKsrrO7x1M7UXtML6Iz7PY98VZtAbBaJHdzX";

    #[test]
    fn has_the_fingerprint_that_ssh_keygen_prints() {
        let key: HostKey = format!("{KEY} root@host\n").parse().unwrap();
        assert_eq!(key.to_string(), KEY);
        assert_eq!(key.fingerprint(), "SHA256:Bohqh1PNEzq68xxbVqawSOp13ih4T0oF6LyV+vqIfaY");
    }

    #[test]
    fn refuses_what_is_no_key() {
        let mislabelled = KEY.replace("ssh-ed25519", "ssh-rsa");
        for text in ["", "ssh-ed25519", "SHA256:abc", "ssh-ed25519 AAAA", &mislabelled] {
            assert!(text.parse::<HostKey>().is_err(), "{text}");
        }
    }
}
