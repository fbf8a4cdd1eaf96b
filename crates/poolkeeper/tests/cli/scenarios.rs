//! Scenarios that share one lab.

use std::sync::atomic::{AtomicBool, Ordering};

macro_rules! in_order {
    ($world:ident: $($scenario:path,)+) => {$(
        if crate::scenarios::is_reached(stringify!($scenario)) {
            let started = std::time::Instant::now();
            $scenario(&$world);
            eprintln!("passed {}: {:.1?}", stringify!($scenario), started.elapsed());
        }
    )+};
}

/// In a lab that was kept after a failure, `POOLKEEPER_FROM` names the scenario to go on from.
pub fn is_reached(scenario: &str) -> bool {
    static REACHED: AtomicBool = AtomicBool::new(false);
    let is_first =
        std::env::var("POOLKEEPER_FROM").ok().is_none_or(|from| scenario.contains(&from));
    REACHED.fetch_or(is_first, Ordering::Relaxed) || is_first
}
