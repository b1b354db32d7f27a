//! A pipe between a task and a thread that blocks.

use std::io::{self, Read, Write};

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::runtime::Handle;

/// What a pipe holds.
pub const CHUNK_BYTES: usize = 64 * 1024;

/// Once one end is dropped, the other reads to the end of the data, and its writes fail as a broken pipe's.
pub fn pipe() -> (DuplexStream, BlockingEnd) {
    let (end, stream) = tokio::io::duplex(CHUNK_BYTES);
    (end, BlockingEnd { stream, runtime: Handle::current() })
}

pub struct BlockingEnd {
    stream: DuplexStream,
    runtime: Handle,
}

impl Read for BlockingEnd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(self.stream.read(buffer))
    }
}

impl Write for BlockingEnd {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
