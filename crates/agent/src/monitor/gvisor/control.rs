//! The monitor's end of [its own socket](forkyard_protocol::memory).

use std::fs::File;
use std::io;

use forkyard_linux::spawn::inherit;
use forkyard_protocol::datagram;
use forkyard_protocol::memory::{CONTROL_DESCRIPTOR, MonitorAnswer, MonitorRequest};
use tokio::io::{AsyncWriteExt, BufReader, Interest};
use tokio::net::{UnixListener, UnixStream};

use crate::message;

pub struct ControlSocket(UnixListener);

pub struct ControlCall {
    pub request: MonitorRequest,
    file: Option<File>,
    pub stream: BufReader<UnixStream>,
}

impl ControlSocket {
    pub fn inherit() -> io::Result<Self> {
        let listener = std::os::unix::net::UnixListener::from(inherit(CONTROL_DESCRIPTOR)?);
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener).map(Self)
    }

    pub async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.0.accept().await?.0)
    }
}

impl ControlCall {
    pub async fn read(stream: UnixStream) -> io::Result<Self> {
        let file =
            stream.async_io(Interest::READABLE, || datagram::receive_file(&stream)).await?.map(File::from);
        let mut stream = BufReader::new(stream);
        let request = message::read_line(&mut stream).await.map_err(io::Error::other)?;
        Ok(Self { request, file, stream })
    }

    pub fn take_file(&mut self) -> io::Result<File> {
        self.file.take().ok_or_else(|| io::Error::other("the request came with no file"))
    }

    /// A server that has gone needs no answer.
    pub async fn answer(&mut self, outcome: Result<u64, &io::Error>) {
        let answer: MonitorAnswer = outcome.map_err(ToString::to_string);
        let _ = self.stream.write_all(&message::line(&answer)).await;
    }
}
