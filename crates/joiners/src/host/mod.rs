//! What every joiner that logs in to a host shares: the host's lock, and its record of whose it is.

pub(crate) mod upgrade;

use std::time::Duration;

use poolkeeper_exec::{Output, Script, Session, is_plain_word};
use poolkeeper_model::{
    Disk, Failure, Host, JoinRequest, KubeletSettings, Mark, Progress, Reporter,
};

pub(crate) const COMMON: &str = include_str!("common.sh");
pub(crate) const KUBELET: &str = include_str!("kubelet.sh");
const FLAGS_SCRIPT: &str = include_str!("kubelet_flags.sh");
pub(crate) const CONTROL_PLANE: &str = include_str!("control_plane.sh");
/// How long `common.sh` waits for a host's lock.
pub(crate) const LOCK_WAIT: Duration = Duration::from_secs(900);

/// The node that a script is about, as `common.sh` wants to be told.
#[derive(Default)]
pub(crate) struct Subject {
    name: String,
    /// "CLUSTER MACHINE", or empty for an imported node.
    mark: String,
    /// Empty where kubeadm is to find the runtime by itself.
    pub cri_socket: String,
}

impl Subject {
    /// Refuses what cannot be written on a host, before any is contacted.
    pub fn new(name: &str, mark: Option<&Mark>) -> Result<Self, Failure> {
        let words: Vec<&str> =
            mark.iter().flat_map(|mark| [&*mark.cluster, &*mark.machine]).collect();
        if let Some(word) = words.iter().chain([&name]).find(|word| !is_plain_word(word)) {
            let message = format!("{word:?} cannot be written on a host; fix the Machine's record");
            return Err(Failure::refused(message));
        }
        Ok(Self { name: name.into(), mark: words.join(" "), cri_socket: String::new() })
    }

    pub fn joining(request: &JoinRequest) -> Result<Self, Failure> {
        Self::new(&request.node.name, Some(&request.mark))
    }

    /// Sets the variables that `common.sh` reads.
    pub fn given(&self, script: Script) -> Script {
        script
            .with("NAME", &self.name)
            .with("MARK", &self.mark)
            .with("CRI_SOCKET", &self.cri_socket)
    }

    /// `common.sh` and then `parts`, about this node.
    pub fn script(&self, parts: &[&'static str]) -> Script {
        self.given(Script::new(&[&[COMMON], parts].concat()))
    }
}

/// A script that may use the functions of `control_plane.sh`, and is about no one node.
pub(crate) fn control_plane_script(parts: &[&'static str]) -> Script {
    Subject::default().script(&[&[CONTROL_PLANE], parts].concat())
}

/// Sets the variables that `kubelet.sh` reads.
pub(crate) fn with_kubelet_settings(script: Script, settings: &KubeletSettings) -> Script {
    script
        .with("KUBELET_FLAGS", settings.flags().join(" "))
        .with("KUBELET_SETTINGS", settings.entries().join(" "))
        .with("FLAGS_SCRIPT_TEXT", if settings.is_empty() { "" } else { FLAGS_SCRIPT })
}

/// A listener that passes on what a script tells as its `progress`.
pub(crate) fn reporting(log: &dyn Reporter) -> impl FnMut(&str, &str) + Send {
    |key, text| {
        if key == "progress" {
            log.progress(text);
        }
    }
}

/// The same, for a caller that has no reporter.
pub(crate) fn telling(progress: Progress<'_>) -> impl FnMut(&str, &str) + Send {
    move |key, text| {
        if key == "progress" {
            progress(text);
        }
    }
}

pub(crate) fn as_root(session: Session) -> Result<Session, Failure> {
    match session.sudo_problem() {
        Some(problem) => Err(Failure::refused(format!("on {session}, {problem}"))),
        None => Ok(session),
    }
}

/// Refuses a script that failed. `what` completes a sentence about the host: "did not join".
pub(crate) fn require_success(
    output: Output,
    session: &Session,
    what: &str,
) -> Result<Output, Failure> {
    output.or_fail(6, |said| Failure::refused(format!("{session} {what}: {said}")))
}

/// For messages about a host that turned out to be some other node.
pub(crate) fn other_node(name: &str) -> String {
    if name.is_empty() { "another node".into() } else { format!("another node ({name})") }
}

/// What to report while first logging in to a host.
pub(crate) fn first_look(host: &Host) -> &'static str {
    if host.is_new { "waiting for it to boot and answer SSH" } else { "checking the host" }
}

/// What `tell_disks` has told.
pub(crate) fn disks(output: &Output) -> Vec<Disk> {
    let disk = |line: &str| {
        let (figures, place) = line.rsplit_once(' ')?;
        let figures: Vec<u64> = figures.split(' ').filter_map(|word| word.parse().ok()).collect();
        let [blocks, block_size, inodes, free_inodes] = figures[..] else { return None };
        Some(Disk {
            place: place.into(),
            free_bytes: blocks.saturating_mul(block_size),
            free_inodes: (inodes > 0).then_some(free_inodes),
        })
    };
    output.told("disk").filter_map(disk).collect()
}

#[cfg(test)]
mod tests;
