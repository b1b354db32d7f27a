//! Bodies that break off when their key is revoked, so that no upload, download or stream outlasts it.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use forkyard_tenancy::Actor;
use forkyard_wire::ApiError;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use http_body::{Frame, SizeHint};

pub fn revocable(body: Body, actor: &Actor) -> Body {
    Body::new(Revocable { body, revoked: actor.revoked().boxed().fuse() })
}

struct Revocable {
    body: Body,
    revoked: Fuse<BoxFuture<'static, ApiError>>,
}

impl http_body::Body for Revocable {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        match self.revoked.poll_unpin(context) {
            Poll::Ready(refusal) => {
                self.body = Body::empty();
                Poll::Ready(Some(Err(axum::Error::new(refusal))))
            }
            Poll::Pending => Pin::new(&mut self.body).poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
