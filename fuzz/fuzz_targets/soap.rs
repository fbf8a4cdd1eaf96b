//! Any answer is read or refused, and any text comes back as the text that it was.
#![no_main]

#[expect(dead_code, reason = "the provider uses the rest")]
#[path = "../../crates/providers/src/vsphere/xml.rs"]
mod xml;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(answer) = xml::Element::parse(text) {
        answer.write(&mut String::new());
    }
    let mut written = String::new();
    xml::leaf("name", text).write(&mut written);
    let read = xml::Element::parse(&written).unwrap();
    assert!(read.children.is_empty());
    let is_same = |(a, b): (char, char)| a == b || b == char::REPLACEMENT_CHARACTER;
    assert_eq!(text.chars().count(), read.text.chars().count());
    assert!(text.chars().zip(read.text.chars()).all(is_same));
});
