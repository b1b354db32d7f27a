//! The deadline and the budget of a request's body, on every route that has a key.
//!
//! Any body is taken to be JSON, which is gathered in memory, unless its route declares it an upload.

use forkyard_runtime::no_capacity;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_LENGTH;
use bytes::Bytes;
use forkyard_share::{BudgetAccount, Share};
use forkyard_wire::{ApiError, Code, MAX_JSON_BYTES};
use http_body::{Body as _, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::replay::Replay;
use crate::{drain, lock};

/// How long the server waits for the next byte. Time in which a sandbox is not reading does not count.
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// For the whole of a JSON body.
const JSON_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// A body of this size is paid for with its connection, so a project at its share can still make small requests.
const FREE_BYTES: usize = 16 << 10;

/// Holds a body's room for as long as what was parsed from it is in use.
#[derive(Clone)]
pub struct BodyGuard(Arc<Mutex<BodyStatus>>);

struct BodyStatus {
    room: Share<Arc<str>>,
    refusal: Option<ApiError>,
}

struct Limited {
    body: Body,
    kind: BodyKind,
    read_timeout: Duration,
    /// Set while a frame is awaited.
    timer: Option<Pin<Box<Sleep>>>,
    guard: BodyGuard,
}

enum BodyKind {
    Json {
        deadline: Instant,
        declared: usize,
        received: usize,
        paid: usize,
    },
    /// In a cluster, with the copy that was kept in case the request was for another node.
    Upload(Option<Replay>),
}

/// What the headers say of a JSON body's size, as far as it could be accepted.
pub fn declared_length(headers: &HeaderMap) -> usize {
    let length = headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    length.unwrap_or(0).min(MAX_JSON_BYTES)
}

/// What is left unread of the new body is [drained](drain).
pub fn limit(
    request: Request,
    upload_timeout: Option<Duration>,
    account: &BudgetAccount,
) -> (Request, BodyGuard) {
    let guard = BodyGuard(Arc::new(Mutex::new(BodyStatus { room: account.body(), refusal: None })));
    let (kind, read_timeout) = match upload_timeout {
        Some(timeout) => (BodyKind::Upload(request.extensions().get().cloned()), timeout),
        None => {
            let (deadline, declared) = (Instant::now() + JSON_TIMEOUT, declared_length(request.headers()));
            (BodyKind::Json { deadline, declared, received: 0, paid: 0 }, READ_TIMEOUT)
        }
    };
    let limited = |body| Body::new(Limited { body, kind, read_timeout, timer: None, guard: guard.clone() });
    (request.map(limited), guard)
}

impl BodyGuard {
    /// Why the body was broken off, if it was. Its reader knows only that it failed.
    pub fn refusal(self) -> Option<ApiError> {
        lock(&self.0).refusal.take()
    }
}

impl Limited {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Received>, ApiError>> {
        self.count(0)?;
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            self.timer = None;
            self.count(frame.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum())?;
            return Poll::Ready(Ok(frame));
        }
        let next_byte = Instant::now() + self.read_timeout;
        let (due, limit) = match self.kind {
            BodyKind::Json { deadline, .. } if deadline < next_byte => (deadline, JSON_TIMEOUT),
            _ => (next_byte, self.read_timeout),
        };
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep_until(due))).as_mut().poll(context));
        // There is nothing to drain, so the connection ends with the reply.
        self.body = Body::empty();
        let message =
            format_args!("The rest of the `body` did not arrive in {} s. Send it again.", limit.as_secs());
        Poll::Ready(Err(Code::RequestTimeout.because(message)))
    }

    /// A declared length is paid for at once, so that bodies that arrive together cannot all fail halfway.
    fn count(&mut self, bytes: usize) -> Result<(), ApiError> {
        match &mut self.kind {
            BodyKind::Upload(replay) => replay.take().iter().for_each(Replay::forget),
            BodyKind::Json { declared, received, paid, .. } => {
                *received += bytes;
                let needed = (*received).clamp(*declared, MAX_JSON_BYTES);
                if needed > FREE_BYTES.max(*paid) {
                    lock(&self.guard.0).room.grow((needed - *paid) as u64).map_err(no_capacity)?;
                    *paid = needed;
                }
            }
        }
        Ok(())
    }
}

type Received = Result<Frame<Bytes>, axum::Error>;

impl http_body::Body for Limited {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Received>> {
        Poll::Ready(ready!(self.poll_next(context)).unwrap_or_else(|refusal| {
            lock(&self.guard.0).refusal = Some(refusal.clone());
            Some(Err(axum::Error::new(refusal)))
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Limited {
    fn drop(&mut self) {
        drop(drain::when_dropped(std::mem::take(&mut self.body)));
    }
}
