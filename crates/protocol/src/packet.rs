//! How bytes travel in a [tunnel](crate::agent): in packets, which are padded so that none is small.
//!
//! HTTP/2's windows count bytes, but a receiver pays for each frame that waits, and h2 closes a connection
//! on which too many small ones do. Without padding, a visitor who sent single bytes to a guest that does
//! not read could end the session. With it, a window holds only a few frames.
//!
//! A packet is its content's length as a big-endian `u16`, the content, and then zeros up to [`MIN_BODY_BYTES`].

/// The most that one packet holds.
pub const MAX_CONTENT_BYTES: usize = u16::MAX as usize;
/// The least that follows a packet's length.
pub const MIN_BODY_BYTES: usize = 4096;

/// As many packets as `bytes` need.
pub fn pack(bytes: &[u8]) -> Vec<u8> {
    let mut packets = Vec::with_capacity(size_of::<u16>() + bytes.len().max(MIN_BODY_BYTES));
    for content in bytes.chunks(MAX_CONTENT_BYTES) {
        let length = u16::try_from(content.len()).expect("a chunk is no longer than was asked for");
        packets.extend_from_slice(&length.to_be_bytes());
        packets.extend_from_slice(content);
        packets.resize(packets.len() + MIN_BODY_BYTES.saturating_sub(content.len()), 0);
    }
    packets
}

/// Reads packets, however they were cut on the way. Between calls it holds less than one.
#[derive(Debug, Default)]
pub struct Unpacker {
    arrived: Vec<u8>,
}

impl Unpacker {
    /// The content of the packets that `bytes` complete, which may be none.
    pub fn unpack(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.arrived.extend_from_slice(bytes);
        let (mut contents, mut rest) = (Vec::new(), self.arrived.as_slice());
        while let Some((content, after)) = split_packet(rest) {
            contents.extend_from_slice(content);
            rest = after;
        }
        let used = self.arrived.len() - rest.len();
        self.arrived.drain(..used);
        contents
    }
}

/// The first packet's content, and what follows its padding.
fn split_packet(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let length = usize::from(u16::from_be_bytes(*length));
    let (body, after) = rest.split_at_checked(length.max(MIN_BODY_BYTES))?;
    Some((&body[..length], after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_packet_is_small_and_all_arrive_however_they_are_cut() {
        let lengths = [MIN_BODY_BYTES, MAX_CONTENT_BYTES].map(|edge| [edge - 1, edge, edge + 1]);
        let lengths = lengths.into_iter().flatten().chain([1, 3 * MAX_CONTENT_BYTES, 2]);
        let writes: Vec<Vec<u8>> = lengths.map(|length| (1..=251).cycle().take(length).collect()).collect();
        let packed: Vec<_> = writes.iter().map(|write| pack(write)).collect();
        assert!(packed.iter().all(|packets| packets.len() > MIN_BODY_BYTES));

        for cut in [1, 3, MIN_BODY_BYTES, 16_384, usize::MAX] {
            let mut unpacker = Unpacker::default();
            let arrived: Vec<_> =
                packed.concat().chunks(cut).flat_map(|piece| unpacker.unpack(piece)).collect();
            assert_eq!(arrived, writes.concat(), "in pieces of {cut}");
        }
    }
}
