//! Following a page of the manual, command by command.

use std::path::Path;

/// In place of the person who answers the question.
const SAYING_YES: &str = r#"set -eo pipefail
poolkeeper() {
    echo "$ poolkeeper $*" >&2
    local status=0 errors
    { errors=$(command poolkeeper "$@" 2>&1 >&3) || status=$?; } 3>&1
    if [[ $status = 2 && $errors = *--yes* ]]; then command poolkeeper "$@" --yes; else echo "$errors" >&2; return $status; fi
}
"#;

/// The page's `sh` blocks as one bash script, but for those that follow `<!-- by hand -->`. A line that
/// ends in `# exits N` must do that, and every other must succeed.
pub fn script_of(page: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page);
    let text = std::fs::read_to_string(path).unwrap().replace("<!-- by hand -->\n```sh", "```");
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let lines = blocks.flat_map(str::lines).map(|line| match line.split_once("# exits ") {
        Some((command, status)) => {
            format!("if {command}; then false; else test $? = {status}; fi\n")
        }
        None => format!("{line}\n"),
    });
    let script: String = lines.collect();
    assert!(!script.is_empty(), "{page} has no command to run");
    format!("{SAYING_YES}{script}")
}
