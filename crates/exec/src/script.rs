//! Shell scripts whose code is fixed when poolkeeper is built, and whose data is only ever data.

use secrecy::{ExposeSecret, SecretString};

use crate::Redactor;

/// POSIX shell code and the variables that it reads. The code runs under `set -eu`, with no input,
/// and may call `tell`, `fail` and `have` from `prelude.sh`.
pub struct Script {
    code: Vec<&'static str>,
    variables: Vec<(&'static str, SecretString)>,
    pub(crate) redactor: Redactor,
}

impl Script {
    /// The parts run in order, in one shell.
    pub fn new(parts: &[&'static str]) -> Self {
        let code = [&[include_str!("prelude.sh")], parts].concat();
        Self { code, variables: Vec::new(), redactor: Redactor::default() }
    }

    /// Without the prelude, so it keeps the user's own folder, PATH and locale.
    pub fn bare(code: &'static str) -> Self {
        Self { code: vec![code], variables: Vec::new(), redactor: Redactor::default() }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        let is_reset = |part: &&str| part.contains(&format!("\nexport {name}="));
        debug_assert!(!self.code.iter().any(is_reset), "the script itself sets {name}");
        self.variables.push((name, value.into().into()));
        self
    }

    /// Sets the variable to "yes" or to nothing.
    pub fn with_flag(self, name: &'static str, value: bool) -> Self {
        self.with(name, if value { "yes" } else { "" })
    }

    /// Keeps this secret out of the script's output. Variables are not exported, and the code must
    /// give one that holds a secret only to the shell's builtins, such as `printf`.
    pub fn hiding(mut self, secret: &SecretString) -> Self {
        self.redactor.add(secret);
        self
    }

    /// One compound command. A shell reads all of it before it runs any, so a connection that
    /// breaks while it is sent runs nothing.
    pub fn render(&self) -> SecretString {
        let mut text = String::from("(\n");
        for (name, value) in &self.variables {
            text += &format!("{name}='{}'\n", value.expose_secret().replace('\'', r"'\''"));
        }
        (text + &self.code.join("\n") + "\n) </dev/null 2>&1").into()
    }
}

/// Whether the text can be stored among other words on a line, and read back the same.
pub fn is_plain_word(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(plain)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Output, Program};

    async fn run(text: &str) -> Output {
        Program::new("sh").run(text.as_bytes(), Duration::from_secs(60)).await.unwrap()
    }

    #[tokio::test]
    async fn a_value_arrives_as_the_text_it_is() {
        let values = ["it's", "'; echo ran; '", "$(echo ran) `echo ran` $HOME", "a\n)\n\\", "*  é"];
        for value in values {
            let script = Script::new(&[r#"printf '<%s>' "$VALUE""#]).with("VALUE", value);
            assert_eq!(run(script.render().expose_secret()).await.stdout, format!("<{value}>"));
        }
    }

    #[tokio::test]
    async fn half_a_script_runs_nothing() {
        let text = Script::new(&["tell first done", "tell second done"]).render();
        let text = text.expose_secret();
        assert_eq!(run(text).await.fact("first"), Some("done"));
        assert_eq!(run(&text[..text.find("tell second").unwrap()]).await.fact("first"), None);
    }
}
