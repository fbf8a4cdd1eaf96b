//! A taint that is accepted reads back as it is written, and is harmless in a shell or a template.
#![no_main]

use poolkeeper_model::Taint;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(taint) = text.parse::<Taint>() else { return };
    let written = taint.to_string();
    assert!(written.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:".contains(c)));
    assert_eq!(written.parse(), Ok(taint));
});
