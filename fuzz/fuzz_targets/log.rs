//! Any bytes are diagnosed, and the result can be printed.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let diagnosis = poolkeeper_ansible::log::diagnose(bytes).unwrap();
    serde_json::to_string(&diagnosis).unwrap();
});
