//! Any bytes are diagnosed.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    poolkeeper_ansible::log::diagnose(bytes).unwrap().cause();
});
