//! A quantity's value, written in thousandths, reads as the same value.
#![no_main]

use poolkeeper_model::quantity::{millis, units};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match millis(text) {
        Some(value) => assert_eq!(millis(&format!("{value}m")), Some(value)),
        None => assert_eq!(units(text), None),
    }
});
