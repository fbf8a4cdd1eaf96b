//! A command that runs while the test goes on.

use std::fs::File;
use std::process::Child;

use tempfile::NamedTempFile;

use super::world::{World, until};

/// It ends with the test, and then shows what it said.
pub struct Running {
    pub child: Child,
    line: String,
    log: NamedTempFile,
}

impl Running {
    pub fn start(world: &World, line: &str) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file: File = log.reopen().unwrap();
        let mut command = world.command(line);
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Running { child, line: line.into(), log }
    }

    pub fn said(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Until one line has all of these words.
    pub fn wait_for(&mut self, words: &[&str]) {
        until(&words.join(" ... "), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let found =
                self.said().lines().any(|line| words.iter().all(|word| line.contains(word)));
            assert!(found || !has_ended, "it ended and never said {words:?}");
            found
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        eprintln!("$ poolkeeper {}\n{}", self.line, self.said());
    }
}
