//! Real child processes, and what becomes of them.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use poolkeeper_exec::{ProcessError, Program};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

const PATIENCE: Duration = Duration::from_secs(60);
const AS_PARENT: &str = "POOLKEEPER_TEST_AS_PARENT";

fn sh(code: &str) -> Program {
    Program::new("sh").args(["-c", code])
}

async fn until<T>(what: &str, condition: impl Fn() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn pid_in(file: &Path) -> Option<String> {
    Some(std::fs::read_to_string(file).ok()?.strip_suffix('\n')?.to_owned())
}

#[tokio::test]
async fn output_is_redacted_and_the_status_kept() {
    let program = sh("cat; printf 'abcdef.0123456789abcdef\\033[2J' >&2; exit 3");
    let output = program.hiding(&"hunter2".into()).run(b"say hunter2", PATIENCE).await.unwrap();
    assert_eq!(output.code, Some(3));
    assert_eq!(output.last_words(2), "say [redacted]\n[redacted][2J");
}

#[tokio::test]
async fn only_the_end_of_a_flood_is_kept() {
    let flood = sh("seq 200000; head -c 5000000 /dev/zero | tr '\\0' x; echo; echo the end");
    let output = flood.run(b"", PATIENCE).await.unwrap();
    assert!(output.stdout.len() < 300_000);
    assert_eq!(output.last_words(3), "200000\n[cut]\nthe end");
}

#[tokio::test]
async fn a_missing_or_endless_program_is_an_error_that_names_it() {
    let missing = Program::new("no-such-program").run(b"", PATIENCE).await.unwrap_err();
    assert!(missing.to_string().starts_with("cannot start no-such-program"), "{missing}");
    let endless = sh("sleep 600").run(b"", Duration::from_millis(50)).await;
    assert!(matches!(endless, Err(ProcessError::TimedOut { .. })), "{endless:?}");
}

#[tokio::test]
async fn dropping_the_future_kills_grandchildren_too() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pid");
    let program = sh("sleep 600 & echo $! >\"$0\"; wait").arg(&file);
    let pid = tokio::select! {
        result = program.run(b"", PATIENCE) => panic!("it ended by itself: {result:?}"),
        pid = until("the grandchild runs", || pid_in(&file)) => pid,
    };
    until("the grandchild is dead", || (!is_running(&pid)).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_outlives_the_thread_that_asked_for_it() {
    let runtime = tokio::runtime::Handle::current();
    let asker = std::thread::spawn(move || runtime.block_on(Program::new("cat").spawn()));
    let (_child, mut stdin, stdout, _stderr) = asker.join().unwrap().unwrap();
    stdin.write_all(b"alive\n").await.unwrap();
    let echo = tokio::io::BufReader::new(stdout).lines().next_line().await.unwrap();
    assert_eq!(echo.as_deref(), Some("alive"));
}

#[tokio::test]
async fn a_child_dies_when_its_parent_is_killed() {
    if std::env::var_os(AS_PARENT).is_some() {
        let (mut child, _stdin, stdout, _stderr) =
            sh("echo $$; exec sleep 600").spawn().await.unwrap();
        let pid = tokio::io::BufReader::new(stdout).lines().next_line().await.unwrap();
        eprintln!("{}", pid.unwrap());
        child.wait().await.unwrap();
        return;
    }
    let mut parent = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "a_child_dies_when_its_parent_is_killed", "--nocapture"])
        .env(AS_PARENT, "1")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let pid = BufReader::new(parent.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(is_running(&pid));
    parent.kill().unwrap();
    parent.wait().unwrap();
    until("the orphan is dead", || (!is_running(&pid)).then_some(())).await;
}

#[tokio::test]
async fn a_gentle_child_is_interrupted_when_dropped_and_may_finish_its_output() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let said =
        |word: &str| std::fs::read_to_string(log.path()).ok().filter(|text| text.contains(word));
    let script = "trap 'echo interrupted; stop=1' INT; echo ready
        until [ \"$stop\" ]; do sleep 0.05; done; echo saved";
    let file = || log.as_file().try_clone().unwrap();
    let child = sh(script).spawn_gently(file(), file()).unwrap();
    until("it is ready", || said("ready")).await;
    drop(child);
    assert_eq!(until("it has ended", || said("saved")).await, "ready\ninterrupted\nsaved\n");
}
