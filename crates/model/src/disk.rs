//! When a node's disk counts as full.

/// Less than an ordinary image or two would take.
const LEAST_BYTES: u64 = 1 << 30;
const LEAST_INODES: u64 = 5000;

#[derive(Clone, Debug, Default)]
pub struct Disk {
    /// What is kept on it.
    pub place: String,
    pub free_bytes: u64,
    /// `None` on a file system that makes them as it goes.
    pub free_inodes: Option<u64>,
}

impl Disk {
    /// What is the matter, if it is full.
    pub fn shortage(&self) -> Option<String> {
        let left = match self.free_inodes {
            _ if self.free_bytes < LEAST_BYTES => format!("{} MiB", self.free_bytes >> 20),
            Some(inodes) if inodes < LEAST_INODES => format!("{inodes} inodes"),
            _ => return None,
        };
        let place = &self.place;
        Some(format!("the disk of {place} is full, with {left} left; free some or enlarge it"))
    }
}
