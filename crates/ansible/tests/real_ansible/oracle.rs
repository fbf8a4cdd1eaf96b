use serde_json::Value;

use crate::support::Case;

/// What real Ansible lists for each, or null where it cannot parse it.
pub fn ansible_lists<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Vec<Value> {
    let venv = poolkeeper_lab::ansible::venv(&[]);
    let sources: Vec<String> = cases.into_iter().map(|c| c.source.display().to_string()).collect();
    let work = Case::of(&[
        ("sources", &*sources.join("\n")),
        ("oracle.py", include_str!("oracle.py")),
        ("ansible.cfg", ""),
    ]);
    let mut oracle = venv.command("python");
    oracle.args(["oracle.py", "sources"]).current_dir(work.folder.path());
    let output = oracle.env("ANSIBLE_HOME", work.path("home")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = String::from_utf8(output.stdout).unwrap();
    let listings: Vec<Value> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(listings.len(), sources.len());
    listings
}
