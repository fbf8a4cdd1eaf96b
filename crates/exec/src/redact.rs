use secrecy::{ExposeSecret, SecretString};

const MASK: &str = "[redacted]";

/// Takes secrets out of text: those it was told of, and anything shaped like a bootstrap token.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    secrets: Vec<SecretString>,
}

impl Redactor {
    pub fn add(&mut self, secret: &SecretString) {
        // Output is redacted line by line, so each line of a secret is a secret of its own.
        let lines = secret.expose_secret().lines().map(str::trim).filter(|line| !line.is_empty());
        self.secrets.extend(lines.map(SecretString::from));
        // Longest first, or masking a secret inside another would leave the rest of that one.
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
    }

    pub fn redact(&self, text: &str) -> String {
        let known =
            |text: String, secret: &SecretString| text.replace(secret.expose_secret(), MASK);
        mask_tokens(&self.secrets.iter().fold(text.to_owned(), known))
    }
}

/// A bootstrap token is six lower-case letters or digits, a dot, and sixteen more.
fn mask_tokens(text: &str) -> String {
    let is_token_char = |c: &char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let mut masked = String::with_capacity(text.len());
    let mut copied = 0;
    for (dot, _) in text.match_indices('.') {
        // What stands before the ID is not looked at: it may be the end of an escape, such as \n.
        let id = text[copied..dot].chars().rev().take(6).take_while(is_token_char).count();
        let secret = text[dot + 1..].chars().take(17).take_while(is_token_char).count();
        if (id, secret) == (6, 16) {
            masked.push_str(&text[copied..dot - id]);
            masked.push_str(MASK);
            copied = dot + 1 + secret;
        }
    }
    masked + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_whatever_looks_like_a_bootstrap_token() {
        let redact = |text| Redactor::default().redact(text);
        assert_eq!(redact("--token=abcdef.0123456789abcdef."), "--token=[redacted].");
        assert_eq!(redact(r"é\nabcdef.0123456789abcdef é"), r"é\n[redacted] é");
        assert_eq!(
            redact("abcdef.0123456789abcdef.0123456789abcdef"),
            "[redacted].0123456789abcdef"
        );
        for harmless in ["kubelet.service", "v1.34.3", "abcde.0123456789abcdef", "é.é", "."] {
            assert_eq!(redact(harmless), harmless);
        }
    }

    #[test]
    fn masks_known_secrets_whole() {
        let mut redactor = Redactor::default();
        for secret in ["hunter2", "hunter2-and-more", "first line\nsecond line\n", ""] {
            redactor.add(&secret.into());
        }
        assert_eq!(redactor.redact("a hunter2-and-more b"), "a [redacted] b");
        assert_eq!(redactor.redact("> second line"), "> [redacted]");
        assert!(!format!("{redactor:?}").contains("hunter2"));
    }
}
