//! The sizes of machine that the sandbox offers.

use poolkeeper_model::{Failure, Resources, names};

pub const DEFAULT: &str = "small";

pub const ALL: [(&str, Resources); 3] =
    [(DEFAULT, size(2, 4, 0)), ("large", size(8, 32, 0)), ("gpu.xlarge", size(8, 32, 1))];

const fn size(cpus: u64, memory_gib: u64, gpus: u64) -> Resources {
    Resources { cpu_millis: cpus * 1000, memory_bytes: memory_gib << 30, gpus }
}

pub fn resources(flavor: &str) -> Result<Resources, Failure> {
    let found = ALL.iter().find(|(name, _)| *name == flavor);
    found.map(|(_, resources)| *resources).ok_or_else(|| {
        let hint = names::suggest(flavor, ALL.map(|(name, _)| name));
        Failure::refused(format!("the sandbox has no flavor {flavor:?}; {hint}"))
    })
}
