//! Keeping the passwords in an inventory out of what is shown of it.

/// Whether a variable's name suggests that its value should not be shown.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    ["pass", "secret", "token", "credential"].iter().any(|word| name.contains(word))
        || name.ends_with("key")
}

/// In a diff, hides the rest of a line from the first variable that is named like a secret, and the lines
/// that are indented below it.
pub fn without_secrets(diff: &str) -> String {
    let mut secret_indent = None;
    let masked = |line: &str| {
        let text = line.get(1..).unwrap_or_default();
        let indent = text.len() - text.trim_start_matches(' ').len();
        if secret_indent.is_some_and(|secret| indent > secret) && !line.starts_with(['@', '\\']) {
            return format!("{}[redacted]\n", &line[..=indent]);
        }
        let names_secret = |at: &usize| {
            let before = line[..*at].trim_end_matches([' ', '"', '\'']);
            before.rsplit([' ', '\t']).next().is_some_and(is_secret)
        };
        let found = line.match_indices(['=', ':']).map(|(at, _)| at).find(names_secret);
        let found = found.filter(|at| !line[at + 1..].trim().is_empty());
        secret_indent = found.map(|_| indent);
        found.map_or_else(|| format!("{line}\n"), |at| format!("{} [redacted]\n", &line[..=at]))
    };
    diff.lines().map(masked).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_removed_password_is_not_repeated() {
        let masked = super::without_secrets;
        assert_eq!(masked("-w1 ansible_ssh_pass=hunter2\n"), "-w1 ansible_ssh_pass= [redacted]\n");
        assert_eq!(
            masked("-  ansible_password: |\n-    hunter2\n+  w2:\n"),
            "-  ansible_password: [redacted]\n-    [redacted]\n+  w2:\n"
        );
    }
}
