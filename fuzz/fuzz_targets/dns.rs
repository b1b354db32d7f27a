//! A query to the guests' name server.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| forkyard_gateway::fuzz::dns(data));
