//! The first bytes of a connection, which may name its host.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| forkyard_gateway::fuzz::opening(data));
