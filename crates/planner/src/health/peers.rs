//! Control-plane hosts that are not set up alike.

use std::collections::BTreeSet;

use poolkeeper_model::{Examination, Finding, FindingKind, HostReport, names};

/// The settings in which the two differ, by name.
pub fn differences(one: &HostReport, other: &HostReport) -> Vec<String> {
    let names: BTreeSet<&String> = one.settings.keys().chain(other.settings.keys()).collect();
    let differs = |name: &&String| one.settings.get(*name) != other.settings.get(*name);
    names.into_iter().filter(differs).cloned().collect()
}

/// Each host against the one that most others are like. Of two, the one with more is taken for right.
pub fn unlike_peers(examination: &Examination) -> Vec<Finding> {
    let servers = || examination.reports().filter(|(_, report)| report.api_server.is_some());
    let standing = |(_, report): &(&str, &HostReport)| {
        let alike = servers().filter(|(_, other)| other.settings == report.settings);
        (alike.count(), report.settings.len())
    };
    let Some((model_name, model)) = servers().max_by_key(standing) else { return Vec::new() };
    let finding = |(name, report): (&str, &HostReport)| {
        let differing = differences(report, model);
        let text = format!(
            "it differs from {model_name} in {}, so the API may behave differently from one request to \
             the next; make them alike in /etc/kubernetes",
            names::some_of(&differing, 8)
        );
        (!differing.is_empty()).then(|| Finding::warning(FindingKind::PeersDiffer, name, text))
    };
    servers().filter_map(finding).collect()
}

#[cfg(test)]
mod tests {
    use poolkeeper_model::ApiServer;

    use super::*;

    #[test]
    fn the_host_that_is_outvoted_or_lacks_a_setting_is_named() {
        let odd = |hosts: &[&[(&str, &str)]]| {
            let report = |settings: &[(&str, &str)]| HostReport {
                api_server: Some(ApiServer::default()),
                settings: settings
                    .iter()
                    .map(|&(name, value)| (name.into(), value.into()))
                    .collect(),
                ..HostReport::default()
            };
            let hosts =
                hosts.iter().enumerate().map(|(at, host)| (format!("cp{at}"), Ok(report(host))));
            let examination = Examination { hosts: hosts.collect(), ..Examination::default() };
            Vec::from_iter(unlike_peers(&examination).into_iter().map(|finding| finding.object))
        };
        let (old, new) = ([("keys", "a")], [("keys", "b")]);
        assert_eq!(odd(&[&old, &old]), [""; 0]);
        assert_eq!(odd(&[&old, &new, &old]), ["cp1"]);
        assert_eq!(odd(&[&old, &[]]), ["cp1"]);
    }
}
