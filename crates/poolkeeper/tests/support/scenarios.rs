//! Scenarios that share one lab.

use std::cell::Cell;

/// Plays the first of a test's scenarios. [`in_order`] has the last.
macro_rules! first_in_order {
    ($world:ident: $($scenario:path,)+) => {$(
        if crate::scenarios::is_reached(stringify!($scenario)) {
            let started = std::time::Instant::now();
            $scenario(&$world);
            eprintln!("passed {}: {:.1?}", stringify!($scenario), started.elapsed());
        }
    )+};
}

macro_rules! in_order {
    ($world:ident: $($scenario:path,)+) => {
        first_in_order!($world: $($scenario,)+);
        assert!(crate::scenarios::REACHED.get(), "POOLKEEPER_FROM names no scenario of this test");
    };
}

thread_local! {
    pub static REACHED: Cell<bool> = const { Cell::new(false) };
}

/// In a lab that was kept after a failure, `POOLKEEPER_FROM` names the scenario to go on from.
pub fn is_reached(scenario: &str) -> bool {
    if std::env::var("POOLKEEPER_FROM").ok().is_none_or(|from| scenario.contains(&from)) {
        REACHED.set(true);
    }
    REACHED.get()
}
