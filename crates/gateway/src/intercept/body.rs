//! Bodies on their way through, frame by frame.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::rt::Executor;

use super::Tasks;
use crate::guest::Flow;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Passing {
    /// Absent only while it is dropped.
    body: Option<Incoming>,
    side: BodySource,
}

enum BodySource {
    Request(Tasks),
    Response { _permission: Flow },
}

impl Passing {
    /// If it is answered early, the rest is read for a while. Closing on unread bytes would reset the
    /// connection, and a client that sends before it reads would never see the answer.
    pub(super) fn request(body: Incoming, tasks: Tasks) -> Self {
        Self { body: Some(body), side: BodySource::Request(tasks) }
    }

    /// The request's permission lasts as long as this does.
    pub fn response(body: Incoming, permission: Flow) -> Self {
        Self { body: Some(body), side: BodySource::Response { _permission: permission } }
    }
}

impl Body for Passing {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Passing {
    fn drop(&mut self) {
        if let BodySource::Request(tasks) = &self.side
            && let Some(mut rest) = self.body.take().filter(|body| !body.is_end_stream())
        {
            let drain = async move { while let Some(Ok(_)) = rest.frame().await {} };
            tasks.execute(async { _ = tokio::time::timeout(DRAIN_TIMEOUT, drain).await });
        }
    }
}
