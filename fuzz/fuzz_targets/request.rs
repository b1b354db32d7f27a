//! A request on an opened connection, as rules see it.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| forkyard_gateway::fuzz::request(data));
