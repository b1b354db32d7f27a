//! A command's log, as an agent that the guest has taken over could send it.

#![no_main]

use forkyard_protocol::log::{Frame, HEADER_BYTES, MAX_PAYLOAD_BYTES};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut log = data;
    while let Ok(Some((frame, size))) = Frame::decode(log) {
        assert!((HEADER_BYTES..=HEADER_BYTES + MAX_PAYLOAD_BYTES).contains(&size));
        assert!(matches!(Frame::decode(&log[..size - 1]), Ok(None)), "a part of a frame was taken for one");
        // Empty output is encoded as no frame at all.
        if size > HEADER_BYTES {
            let mut encoded = Vec::new();
            frame.encode(&mut encoded);
            assert_eq!(Frame::decode(&encoded).unwrap(), Some((frame, encoded.len())));
        }
        log = &log[size..];
    }
});
