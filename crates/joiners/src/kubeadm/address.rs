//! Download addresses with placeholders.

use poolkeeper_model::{Invalid, Version, invalid};

pub(super) fn expand(pattern: &str, version: Version, arch: &str) -> String {
    pattern
        .replace("{version}", &version.to_string())
        .replace("{minor}", &format!("{}.{}", version.major, version.minor))
        .replace("{arch}", arch)
}

pub(super) fn join(folder: &str, file: &str) -> String {
    format!("{}/{file}", folder.trim_end_matches('/'))
}

pub(super) fn check_pattern(pattern: &str) -> Result<(), Invalid> {
    check_form(pattern)?;
    if expand(pattern, Version::default(), "").contains(['{', '}']) {
        return Err(invalid!(
            "{pattern:?} has an unknown placeholder; there are {{version}}, {{minor}} and {{arch}}"
        ));
    }
    Ok(())
}

pub(super) fn check(address: &str) -> Result<(), Invalid> {
    check_form(address)?;
    if address.contains(['{', '}']) {
        return Err(invalid!("{address:?} must be one file's address; fill in its placeholders"));
    }
    Ok(())
}

fn check_form(address: &str) -> Result<(), Invalid> {
    let rest = ["https://", "http://", "file://"].iter().find_map(|s| address.strip_prefix(s));
    // The address is not repeated here, because it holds a password.
    if rest.and_then(|rest| rest.split('/').next()).is_some_and(|host| host.contains('@')) {
        return Err("an address must not hold a login, which would show in the host's process \
                    list; put it in root's ~/.netrc or the package manager's settings on the host"
            .into());
    }
    let plain = |c: char| c.is_ascii_graphic() && !"\"'\\#".contains(c);
    match rest {
        Some(rest) if !rest.is_empty() && rest.chars().all(plain) => Ok(()),
        _ => Err(invalid!(
            "{address:?} is not an address to download from; start it with https://, http:// or \
             file://, and use no spaces or quotes"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_in_placeholders_and_refuses_others() {
        let pattern = "https://a/v{minor}/{version}/{arch}";
        assert_eq!(check_pattern(pattern), Ok(()));
        assert_eq!(
            expand(pattern, Version::new(1, 34, 3), "arm64"),
            "https://a/v1.34/1.34.3/arm64"
        );
        for wrong in ["https://a/{verison}", "-o/etc/x", "https://a b", "https://a\n[x]", "http://"]
        {
            assert!(check_pattern(wrong).is_err(), "{wrong}");
        }
        assert!(!check_pattern("https://me:hunter2@a/b").unwrap_err().0.contains("hunter2"));
    }
}
