//! The server's end of the tunnels to a guest's terminals and ports.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use forkyard_common::Result;
use forkyard_protocol::agent::{AgentCall, Dial, Terminal, WindowSize};
use forkyard_protocol::packet::{Unpacker, pack};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http_body_util::{BodyDataStream, BodyExt};
use hyper::body::Incoming;
use serde::Serialize;
use tokio::io::DuplexStream;
use tokio_util::io::ReaderStream;
use tokio_util::task::AbortOnDropHandle;

use super::{AgentClient, AgentError, line};
use super::{promptly, streamed, whole};

const INPUT_BUFFER_BYTES: usize = 32 * 1024;

#[derive(Debug)]
pub struct Tunnel {
    pub id: String,
    /// Only for writing. It takes no more while the guest does not read.
    pub input: DuplexStream,
    pub output: Outflow,
}

/// What comes out of a tunnel, in chunks that may be empty. Dropping it closes the tunnel in both directions.
#[derive(Debug)]
pub struct Outflow {
    chunks: BodyDataStream<Incoming>,
    unpacker: Unpacker,
    _feeding: AbortOnDropHandle<Result<Incoming, AgentError>>,
}

impl Stream for Outflow {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let packed = self.chunks.poll_next_unpin(context).map_err(io::Error::other);
        packed.map_ok(|packed| Bytes::from(self.unpacker.unpack(&packed)))
    }
}

impl AgentClient {
    pub async fn terminal(&self, terminal: &Terminal) -> Result<Tunnel, AgentError> {
        self.tunnel(AgentCall::Terminal, terminal).await
    }

    pub async fn resize(&self, tunnel: &str, size: WindowSize) -> Result<(), AgentError> {
        self.ask(AgentCall::Resize(tunnel.to_owned()), whole(line(&size))).await
    }

    pub async fn dial(&self, port: u16) -> Result<Tunnel, AgentError> {
        self.tunnel(AgentCall::Dial, &Dial { port }).await
    }

    pub async fn listeners(&self) -> Result<Vec<SocketAddr>, AgentError> {
        self.ask(AgentCall::Listeners, whole(Vec::new())).await
    }

    async fn tunnel(
        &self,
        call: fn(String) -> AgentCall,
        request: &impl Serialize,
    ) -> Result<Tunnel, AgentError> {
        let id = hex::encode(rand::random::<[u8; 16]>());
        let chunks = promptly(self.open(call(id.clone()), whole(line(request)))).await?.into_data_stream();
        let (input, written) = tokio::io::duplex(INPUT_BUFFER_BYTES);
        let written = ReaderStream::with_capacity(written, INPUT_BUFFER_BYTES);
        let body = streamed(written.map_ok(|bytes| Bytes::from(pack(&bytes))));
        let (agent, feed) = (self.clone(), AgentCall::Feed(id.clone()));
        let feeding = AbortOnDropHandle::new(tokio::spawn(async move { agent.open(feed, body).await }));
        Ok(Tunnel { id, input, output: Outflow { chunks, unpacker: Unpacker::default(), _feeding: feeding } })
    }
}
