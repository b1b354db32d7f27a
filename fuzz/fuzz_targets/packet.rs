//! An IP packet from a guest's link.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| forkyard_gateway::fuzz::packet(data));
