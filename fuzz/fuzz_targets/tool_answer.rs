//! A tool sandbox's frames, and the listing or comparison in them.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| forkyard_inspect::fuzz::tool_answer(data));
