//! Telling whether the process behind a Lease or a Run is dead, so that nobody waits it out.

use std::fs;

use nix::errno::Errno;
use nix::unistd::Pid;
use poolkeeper_model::Process;

pub fn this() -> Process {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let pid = std::process::id();
    let started = start_time(pid).unwrap_or_default();
    Process { host, pid, space: space().unwrap_or_default(), started }
}

/// True only when that is certain, which needs Linux and the same boot and PID namespace.
pub fn is_dead(process: &Process) -> bool {
    let Ok(pid @ 1..) = i32::try_from(process.pid) else { return false };
    space().is_some_and(|space| space == process.space)
        && match start_time(process.pid) {
            Some(started) => started != process.started,
            // /proc may hide other users' processes.
            None => nix::sys::signal::kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH),
        }
}

fn space() -> Option<String> {
    // A /proc from another namespace would speak of other processes.
    let ours = fs::read_link("/proc/self").ok()?.to_str()? == std::process::id().to_string();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    ours.then(|| format!("{}/{}", boot.trim(), namespace.display()))
}

/// Empty for a process that has ended and not been reaped.
fn start_time(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let ended = matches!(fields.first(), Some(&("Z" | "X")));
    Some(if ended { String::new() } else { (*fields.get(19)?).to_owned() })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn knows_a_dead_process_only_in_its_own_namespace() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let process =
            Process { pid: child.id(), started: start_time(child.id()).unwrap(), ..this() };
        assert!(!is_dead(&process));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(is_dead(&process));
        assert!(!is_dead(&Process { space: "elsewhere".into(), ..process }));
    }
}
