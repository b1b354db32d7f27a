//! A command's log: its output and its end, as one sequence of bytes addressed by offset.
//!
//! A log is a run of frames, each a kind byte, a big-endian `u32` length and that many bytes. The
//! last frame is an [`End`]. The agent writes this format and the server stores it as it comes.

use serde::{Deserialize, Serialize};

pub const HEADER_BYTES: usize = 5;
/// The largest payload of one frame.
pub const MAX_PAYLOAD_BYTES: usize = 64 * 1024;

const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const END: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Stdout(&'a [u8]),
    Stderr(&'a [u8]),
    End(End),
}

/// How a command ended, as its agent saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub status: ProcessStatus,
    /// The agent killed it because its timeout passed.
    pub timed_out: bool,
    /// How many of its processes the kernel killed for want of memory.
    pub memory_kills: u32,
    /// How many forks the process limit refused it, if it failed. Absent under a kernel that does not count them.
    pub refused_forks: Option<u32>,
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessStatus {
    Exited(u8),
    Signalled(u8),
}

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("a log frame has the unknown kind {0}")]
    Kind(u8),
    #[error("a log frame claims {0} bytes")]
    Length(usize),
    #[error("a log's last frame is unreadable")]
    End(#[source] serde_json::Error),
}

impl<'a> Frame<'a> {
    /// Appends the frame to `log`. Output longer than one payload becomes several frames.
    pub fn encode(&self, log: &mut Vec<u8>) {
        let json;
        let (kind, bytes) = match *self {
            Self::Stdout(bytes) => (STDOUT, bytes),
            Self::Stderr(bytes) => (STDERR, bytes),
            Self::End(end) => {
                json = serde_json::to_vec(&end).expect("plain numbers always serialise");
                (END, json.as_slice())
            }
        };
        for payload in bytes.chunks(MAX_PAYLOAD_BYTES) {
            let length = u32::try_from(payload.len()).expect("a payload is at most 64 KiB");
            log.push(kind);
            log.extend_from_slice(&length.to_be_bytes());
            log.extend_from_slice(payload);
        }
    }

    /// Reads the frame at the start of `log` and says how long it is, or `None` if it is incomplete.
    pub fn decode(log: &'a [u8]) -> Result<Option<(Self, usize)>, Malformed> {
        let Some((&[kind, length @ ..], rest)) = log.split_first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_PAYLOAD_BYTES {
            return Err(Malformed::Length(length));
        }
        let Some(payload) = rest.get(..length) else { return Ok(None) };
        let frame = match kind {
            STDOUT => Self::Stdout(payload),
            STDERR => Self::Stderr(payload),
            END => Self::End(serde_json::from_slice(payload).map_err(Malformed::End)?),
            other => return Err(Malformed::Kind(other)),
        };
        Ok(Some((frame, HEADER_BYTES + length)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_frame_decodes_only_once_it_is_whole(bytes in prop::collection::vec(any::<u8>(), 1..200)) {
            let mut log = Vec::new();
            Frame::Stderr(&bytes).encode(&mut log);
            for cut in 0..log.len() {
                prop_assert_eq!(Frame::decode(&log[..cut]).unwrap(), None);
            }
            prop_assert_eq!(Frame::decode(&log).unwrap(), Some((Frame::Stderr(&bytes), log.len())));
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header_alone() {
        assert!(matches!(Frame::decode(&[STDOUT, 0, 1, 0, 1]), Err(Malformed::Length(65537))));
    }

    #[test]
    fn the_stored_form_of_an_end_stays_readable() {
        let payload = br#"{"status":{"Signalled":9},"timed_out":true,"memory_kills":0,"duration_ms":5}"#;
        let log = [&[END, 0, 0, 0, u8::try_from(payload.len()).unwrap()], payload.as_slice()].concat();
        let end = End {
            status: ProcessStatus::Signalled(9),
            timed_out: true,
            memory_kills: 0,
            refused_forks: None,
            duration_ms: 5,
        };
        assert_eq!(Frame::decode(&log).unwrap(), Some((Frame::End(end), log.len())));
    }
}
