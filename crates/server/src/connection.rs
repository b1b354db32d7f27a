//! Who pays for an accepted connection.
//!
//! ```text
//! accepted ─▶ idle ── a key, a terminal's token or a preview's name ─▶ charged ── a WebSocket ─▶ charged for good
//!              ▲ └─ too many ─▶ closed                                    │
//!              └───────────────── the reply has been sent ────────────────┘
//! ```
//!
//! An [idle](crate::idle) connection may be closed at any time. A charged one is cut only if it comes to need
//! buffers for which its project has no room.

use forkyard_runtime::no_capacity;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use forkyard_share::{BudgetAccount, BudgetCharge, Cost, Shortage};
use forkyard_wire::{ApiError, Code, MAX_JSON_BYTES};
use http_body::Body as _;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::idle::{IdleConnections, IdleGuard};
use crate::{lock, with_guard};

/// Its socket, and the file that it reads or the link that it crosses.
const REQUEST: Cost = Cost { descriptors: 2, bytes: 64 << 10 };
/// What gathers on the way while one end of a stream is slower than the other.
const STREAM_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct ClientConnection(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    idle: Arc<IdleConnections>,
    closed: CancellationToken,
    state: Mutex<ConnectionState>,
}

#[derive(Debug)]
enum ConnectionState {
    Idle(IdleGuard),
    Charged(Charged),
    /// Closed, or a WebSocket whose project is not known.
    Neither,
}

#[derive(Debug)]
struct Charged {
    account: BudgetAccount,
    charges: Vec<BudgetCharge>,
    /// What is still to be paid for if one end is slower than the other.
    backlog: Option<u64>,
    /// How much more may be read before a whole message has to be paid for.
    unpaid_input: Option<usize>,
    /// All of the reply has been handed over, but perhaps not sent.
    is_answered: bool,
}

/// The connection's socket, beneath any TLS. Unlike the task that accepted it, it lasts as long as a WebSocket.
pub struct Socket {
    stream: TcpStream,
    connection: ClientConnection,
}

/// Lives as long as a reply's body.
struct Replying(ClientConnection);

impl ClientConnection {
    pub fn accepted(stream: TcpStream, idle: &Arc<IdleConnections>) -> (Self, Socket) {
        let closed = CancellationToken::new();
        let state = Mutex::new(ConnectionState::Idle(idle.add(None, closed.clone())));
        let connection = Self(Arc::new(Inner { idle: Arc::clone(idle), closed, state }));
        (connection.clone(), Socket { stream, connection })
    }

    /// Cancelled when the connection must be dropped to make room.
    pub fn closed(&self) -> &CancellationToken {
        &self.0.closed
    }

    pub fn begin_request(&self) {
        self.release_if_answered();
        if let ConnectionState::Idle(place) = &mut *lock(&self.0.state) {
            place.refresh();
        }
    }

    pub fn is_charged(&self) -> bool {
        matches!(*lock(&self.0.state), ConnectionState::Charged(_))
    }

    /// Charges the request under way to an account, until its reply has been sent.
    pub fn charge(&self, account: &BudgetAccount) -> Result<(), ApiError> {
        self.charge_by(account, || account.take(REQUEST))
    }

    /// As [`Self::charge`], for a request that must get through even if its project is at its share.
    pub fn charge_or_use_reserve(&self, account: &BudgetAccount) -> Result<(), ApiError> {
        self.charge_by(account, || {
            account.take(REQUEST).or_else(|_| account.take_reserved(REQUEST.descriptors))
        })
    }

    fn charge_by(
        &self,
        account: &BudgetAccount,
        take: impl FnOnce() -> Result<BudgetCharge, Shortage>,
    ) -> Result<(), ApiError> {
        let mut state = lock(&self.0.state);
        // A node tries a request again if it could not pass it on.
        if let ConnectionState::Idle(_) = *state {
            *state = ConnectionState::Charged(Charged {
                account: account.clone(),
                charges: vec![take().map_err(no_capacity)?],
                backlog: Some(STREAM_BYTES),
                unpaid_input: None,
                is_answered: false,
            });
        }
        // Asked once it has given up its place, so that no request is cut after it has had an effect.
        if self.0.closed.is_cancelled() {
            return Err(Code::NoCapacity.because("The server has too many connections."));
        }
        Ok(())
    }

    /// Charges the buffers of a request whose body is passed on as it arrives.
    pub fn charge_upload(&self) -> Result<(), ApiError> {
        self.if_charged(Charged::pay_backlog).map_err(no_capacity)
    }

    /// Takes a reply of the API's. One whose size is known stays in memory for as long as its caller does not read.
    pub fn note_reply(&self, response: &Response) {
        if let ConnectionState::Charged(charged) = &mut *lock(&self.0.state)
            && let Some(bytes) = response.body().size_hint().exact()
            && response.status() != StatusCode::SWITCHING_PROTOCOLS
        {
            charged.backlog = Some(bytes).filter(|bytes| *bytes > REQUEST.bytes);
        }
    }

    /// Says that what arrives from now on is gathered into messages. Typing never comes to much.
    pub fn expect_messages(&self) {
        if let ConnectionState::Charged(charged) = &mut *lock(&self.0.state) {
            charged.unpaid_input = usize::try_from(REQUEST.bytes).ok();
        }
    }

    /// Has the charge end with the reply, unless that begins a WebSocket.
    pub fn reply(&self, response: Response) -> Response {
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return response.map(|body| Body::new(with_guard(body, Replying(self.clone()))));
        }
        let mut state = lock(&self.0.state);
        if let ConnectionState::Idle(_) = *state {
            *state = ConnectionState::Neither;
        }
        response
    }

    fn release_if_answered(&self) {
        let mut state = lock(&self.0.state);
        if let ConnectionState::Charged(Charged { is_answered: true, account, .. }) = &*state {
            *state = ConnectionState::Idle(
                self.0.idle.add(Some(Arc::clone(account.project())), self.0.closed.clone()),
            );
        }
    }

    fn if_charged(&self, change: impl FnOnce(&mut Charged) -> Result<(), Shortage>) -> Result<(), Shortage> {
        if let ConnectionState::Charged(charged) = &mut *lock(&self.0.state) {
            change(charged)
        } else {
            Ok(())
        }
    }
}

impl Charged {
    fn pay_backlog(&mut self) -> Result<(), Shortage> {
        self.backlog.take().map_or(Ok(()), |bytes| self.add(bytes))
    }

    fn received(&mut self, bytes: usize) -> Result<(), Shortage> {
        let Some(unpaid) = self.unpaid_input else { return Ok(()) };
        self.unpaid_input = unpaid.checked_sub(bytes);
        if self.unpaid_input.is_none() { self.add(MAX_JSON_BYTES as u64) } else { Ok(()) }
    }

    fn add(&mut self, bytes: u64) -> Result<(), Shortage> {
        self.charges.push(self.account.take(Cost { descriptors: 0, bytes })?);
        Ok(())
    }
}

impl Drop for Replying {
    fn drop(&mut self) {
        if let ConnectionState::Charged(charged) = &mut *lock(&self.0.0.state) {
            charged.is_answered = true;
        }
    }
}

impl Socket {
    /// A write that has to wait means that buffers are filling behind it.
    fn watch(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_pending() {
            self.connection.if_charged(Charged::pay_backlog).map_err(io::Error::other)?;
        }
        written
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let paid = self.connection.if_charged(|charged| charged.received(buffer.filled().len() - before));
        Poll::Ready(paid.map_err(|shortage| {
            buffer.set_filled(before);
            io::Error::other(shortage)
        }))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.watch(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.watch(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// hyper and rustls each get here only when they have written all that they held.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.release_if_answered();
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        *lock(&self.connection.0.state) = ConnectionState::Neither;
    }
}
