//! A guest's file names, on their way to text and back.

#![no_main]

use forkyard_protocol::{Name, steers_display};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let parsed = str::from_utf8(data).ok().and_then(|text| text.parse().ok());
    for name in parsed.into_iter().chain([Name(data.to_vec())]) {
        let text = name.to_string();
        assert!(!text.contains(steers_display), "{text:?}");
        // No file's name holds a NUL, and its escape is refused.
        assert_eq!(text.parse().ok(), (!name.0.contains(&0)).then_some(name));
    }
});
