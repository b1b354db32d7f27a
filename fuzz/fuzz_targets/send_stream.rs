//! A btrfs send stream, whose names a guest chose.

#![no_main]
#![expect(dead_code, reason = "the agent's modules hold more than the parser")]

#[path = "../../crates/agent/src/tools/diff/candidates.rs"]
mod candidates;
#[path = "../../crates/agent/src/refusal.rs"]
mod refusal;
#[path = "../../crates/agent/src/tools/diff/stream.rs"]
mod stream;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for within in [Some("upper"), None] {
        let mut rest = data;
        if stream::candidates(&mut rest, within).is_some() {
            let cut_short = &data[..data.len() - rest.len() - 1];
            assert_eq!(stream::candidates(cut_short, within), None, "a part was taken for the whole");
        }
    }
});
