//! Decompresses what `gzip -d` does: any number of members, and the zeros that BSD tar pads them with.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

/// Large enough that a big file is written in few calls, small enough to stay in the processor's cache.
const BUFFER_BYTES: usize = 256 * 1024;

pub fn gunzip(input: impl BufRead) -> impl BufRead {
    BufReader::with_capacity(BUFFER_BYTES, GzipMembers(Some(GzDecoder::new(input))))
}

/// Holds the current member's decoder, and nothing after the last.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.0 {
            let length = decoder.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let more = skip_zeros(decoder.get_mut())?;
            self.0 = self.0.take().filter(|_| more).map(|decoder| GzDecoder::new(decoder.into_inner()));
        }
        Ok(0)
    }
}

/// Says whether anything follows them.
fn skip_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let chunk = input.fill_buf()?;
        match chunk.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(!chunk.is_empty()),
            zeros => input.consume(zeros),
        }
    }
}
