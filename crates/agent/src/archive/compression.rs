//! Decompresses a stream by its first bytes, since neither a URL nor Docker's archives say how theirs are compressed.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use lzma_rust2::{LzipReader, XzReader};
use oxiarc_bzip2::BzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::gunzip;

const BUFFER_BYTES: usize = 256 * 1024;
const MAGIC_BYTES: u64 = 10;

/// Gives the first bytes, and the whole input again.
pub fn peek<R: BufRead>(mut input: R) -> io::Result<(Vec<u8>, impl BufRead + use<R>)> {
    let mut magic = Vec::new();
    input.by_ref().take(MAGIC_BYTES).read_to_end(&mut magic)?;
    Ok((magic.clone(), Cursor::new(magic).chain(input)))
}

pub fn decompress<'a>(input: impl BufRead + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    // Boxed, so that each decoder is compiled once.
    let (magic, input) = peek(input)?;
    decoder(&magic, Box::new(input))
}

fn decoder<'a>(magic: &[u8], input: Box<dyn BufRead + 'a>) -> io::Result<Box<dyn BufRead + 'a>> {
    let unsupported =
        |format| io::Error::other(format!("it is in the {format} format, which is not supported"));
    let decoder: Box<dyn Read + 'a> = match magic {
        [0x1f, 0x8b, ..] => return Ok(Box::new(gunzip(input))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(Zstd { input, frame: FrameDecoder::new() })
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(XzReader::new(input, true)),
        [b'L', b'Z', b'I', b'P', 1, ..] => Box::new(LzipReader::new(input)),
        [b'B', b'Z', b'h', b'1'..=b'9', block @ ..] if block == b"1AY&SY" => Box::new(Bzip2 {
            blocks: BzDecoder::new(input).map_err(io::Error::other)?,
            block: Cursor::default(),
        }),
        [0x04, 0x22, 0x4d, 0x18, ..] => return Err(unsupported("lz4")),
        [0x1f, 0x9d, ..] => return Err(unsupported("compress (.Z)")),
        [b'7', b'z', 0xbc, 0xaf, ..] => return Err(unsupported("7z")),
        [b'R', b'a', b'r', b'!', 0x1a, ..] => return Err(unsupported("RAR")),
        _ => return Ok(input),
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder)))
}

struct Bzip2<R: Read> {
    blocks: BzDecoder<R>,
    block: Cursor<Vec<u8>>,
}

impl<R: Read> Read for Bzip2<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() {
            let Some(block) = self.blocks.read_block().map_err(io::Error::other)? else { return Ok(0) };
            self.block = Cursor::new(block);
        }
        self.block.read(buffer)
    }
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
