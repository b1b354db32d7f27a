//! Standing in for a host that has rules: TLS with the sandbox's authority, and then HTTP.
//!
//! hyper and rustls do all the framing. Bodies are passed on frame by frame, and each request is judged
//! by the rules as they stand when it arrives.

mod body;
mod exchange;
mod message;
mod socket;
mod upstream;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use forkyard_model::policy::HostName;
use hyper::rt::Executor;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

#[cfg(feature = "fuzz")]
pub use self::message::{check, to_forwarder, to_origin};
pub use self::upstream::{Trust, roots};

use self::exchange::InterceptedHost;
use self::socket::Metered;
use crate::guest::Flow;
use crate::policy::FlowPurpose;
use crate::record::FlowError;
use crate::tls;

const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an HTTP/1 connection may take over a request's headers, or sit idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_HEAD_BYTES: u32 = 64 * 1024;
const MAX_STREAMS: u32 = 100;

/// `opening` is what has been read of `inside` already.
pub async fn serve(
    flow: &Arc<Flow>,
    inside: TcpStream,
    opening: Vec<u8>,
    name: HostName,
    port: u16,
) -> Result<(), FlowError> {
    flow.change_purpose(FlowPurpose::Interception(name.clone()))?;
    let _share = flow.guest.allowance.for_interception()?;
    flow.record.edit(|entry| entry.intercepted = true);
    let socket = Metered::new(inside, opening, Arc::clone(&flow.record));
    let handshake = TlsAcceptor::from(Arc::new(server_config(flow, &name)?)).accept(socket);
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(io::Error::from)??;

    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
    let site = Arc::new(InterceptedHost::new(flow, name, port, is_http2));
    let service = service_fn(move |request| {
        let site = Arc::clone(&site);
        async move { Ok::<_, Infallible>(site.answer(request).await) }
    });
    let served = if is_http2 {
        let mut server = http2::Builder::new(Tasks(Arc::clone(flow)));
        server
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES)
            .auto_date_header(false);
        server.serve_connection(TokioIo::new(stream), service).await
    } else {
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        server.max_buf_size(MAX_HEAD_BYTES as usize).auto_date_header(false);
        server.serve_connection(TokioIo::new(stream), service).with_upgrades().await
    };
    // Most clients just hang up when they are done, so only bad HTTP is worth recording.
    served.or_else(|error| if error.is_parse() { Err(FlowError::other(error)) } else { Ok(()) })
}

fn server_config(flow: &Flow, name: &HostName) -> Result<ServerConfig, FlowError> {
    let authority = flow.guest.authority.as_ref().ok_or_else(|| FlowError::other("the session has no CA"))?;
    let (certificate, key) = authority.issue_certificate(name).map_err(FlowError::other)?;
    let config = tls::server().with_single_cert(vec![certificate], key);
    let mut config = config.map_err(FlowError::other)?;
    config.alpn_protocols = vec![HTTP2.to_vec(), HTTP1.to_vec(), b"http/1.0".to_vec()];
    // The next connection has another key, and could not resume.
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// Runs hyper's tasks as parts of a flow: they stop with it, and it lasts until they have.
#[derive(Clone, Debug)]
struct Tasks(Arc<Flow>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let flow = Arc::clone(&self.0);
        tokio::spawn(async move { flow.run(task).await });
    }
}
