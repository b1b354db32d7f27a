//! Decompresses a layer by its first bytes, since Docker's archives do not say how theirs are compressed.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::archive::gunzip;

const BUFFER_BYTES: usize = 256 * 1024;

pub fn decompress<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let input = Cursor::new(magic.clone()).chain(input);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(gunzip(input)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(BufReader::with_capacity(BUFFER_BYTES, Zstd { input, frame: FrameDecoder::new() }))
        }
        _ => Box::new(input),
    })
}

/// Reads any number of frames, and passes over the skippable ones in which `zstd:chunked` has its index.
struct Zstd<R> {
    input: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                let amount = BlockDecodingStrategy::UptoBytes(BUFFER_BYTES);
                self.frame.decode_blocks(&mut self.input, amount).map_err(io::Error::other)?;
            } else if !self.next_frame()? {
                return Ok(0);
            }
        }
        self.frame.read(buffer)
    }
}

impl<R: BufRead> Zstd<R> {
    /// Checks the frame that has ended, and says whether another follows.
    fn next_frame(&mut self) -> io::Result<bool> {
        let declared = self.frame.get_checksum_from_data();
        if declared.is_some() && declared != self.frame.get_calculated_checksum() {
            return Err(io::Error::other("a zstd frame does not match its checksum"));
        }
        while !self.input.fill_buf()?.is_empty() {
            match self.frame.reset(&mut self.input) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    if io::copy(&mut self.input.by_ref().take(length.into()), &mut io::sink())?
                        < length.into()
                    {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                }
                begun => return begun.map(|()| true).map_err(io::Error::other),
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    const SKIPPABLE: &[u8] = b"\x50\x2a\x4d\x18\x03\0\0\0abc";

    fn frame(text: &str) -> Vec<u8> {
        compress_to_vec(text.as_bytes(), CompressionLevel::Uncompressed)
    }

    fn text_of(bytes: &[u8]) -> io::Result<String> {
        io::read_to_string(decompress(BufReader::with_capacity(1, bytes))?)
    }

    #[test]
    fn frames_are_joined_and_skippable_ones_left_out() {
        let bytes = [SKIPPABLE, &frame("one "), SKIPPABLE, &frame("two"), SKIPPABLE].concat();
        assert_eq!(text_of(&bytes).unwrap(), "one two");
        assert_eq!(text_of(b"no").unwrap(), "no");
    }

    #[test]
    fn a_frame_that_is_damaged_or_cut_short_is_refused() {
        let mut bytes = frame("some text");
        assert!(text_of(&bytes[..bytes.len() - 1]).is_err());
        assert!(text_of(&SKIPPABLE[..9]).is_err());
        let letter = bytes.len() - 6;
        bytes[letter] ^= 1;
        assert!(text_of(&bytes).unwrap_err().to_string().contains("checksum"));
    }
}
