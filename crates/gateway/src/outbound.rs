//! A connection that has been dialled, straight or through the upstream proxy.

use bytes::Bytes;
use tokio::net::TcpStream;

#[derive(Debug)]
pub struct Outbound {
    pub stream: TcpStream,
    /// What the host said so early that it was read with the proxy's answer.
    pub early: Bytes,
}
