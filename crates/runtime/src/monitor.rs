//! The server's end of a connection to a [monitor's own socket](forkyard_protocol::memory). A monitor is not trusted.

use forkyard_protocol::agent::MAX_ANSWER_BYTES;
use forkyard_protocol::defuse;
use forkyard_protocol::memory::{MonitorAnswer, MonitorRequest};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::agent::line;

const BUFFER_BYTES: usize = 256 * 1024;

#[derive(Debug)]
pub struct MonitorClient(BufReader<UnixStream>);

impl MonitorClient {
    pub(crate) fn new(stream: UnixStream) -> Self {
        Self(BufReader::with_capacity(BUFFER_BYTES, stream))
    }

    pub async fn ask(&mut self, request: &MonitorRequest) -> MonitorAnswer {
        self.ask_with(request, tokio::io::empty()).await
    }

    /// An attachment that is cut short ends the request, which then fails.
    pub async fn ask_with(
        &mut self,
        request: &MonitorRequest,
        attachment: impl AsyncRead + Unpin,
    ) -> MonitorAnswer {
        let message = line(request);
        let mut bytes =
            BufReader::with_capacity(BUFFER_BYTES, AsyncReadExt::chain(message.as_slice(), attachment));
        // A monitor that refuses hangs up early. What counts is whether its answer arrives.
        let _ = tokio::io::copy_buf(&mut bytes, &mut self.0).await;
        if matches!(request, MonitorRequest::Store { .. }) {
            let _ = self.0.shutdown().await;
        }
        let mut answer = Vec::new();
        let _ = (&mut self.0).take(MAX_ANSWER_BYTES as u64).read_until(b'\n', &mut answer).await;
        let answer: MonitorAnswer = serde_json::from_slice(&answer).or(Err("the engine has ended"))?;
        answer.map_err(|reason| defuse(&reason).to_string())
    }

    /// What follows the answer.
    pub fn attachment(self) -> impl AsyncRead + Unpin {
        self.0
    }
}
