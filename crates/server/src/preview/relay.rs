//! Passes one request to a guest's server, and its response back, as the bytes come.
//!
//! Each request has a connection of its own to the guest, so no response can be taken for another's.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, Uri, Version};
use axum::response::Response;
use bytes::Bytes;
use forkyard_wire::hop;
use futures_util::future::BoxFuture;
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Problem;
use super::headers::{self, Visitor};
use crate::with_guard;

/// The most for a response's status line and headers together, which is Chromium's limit too.
const MAX_HEAD_BYTES: usize = 256 * 1024;
pub const MAX_RESPONSE_HEADERS: usize = 1000;
/// How long the response may fail to begin while none of the request moves. A visitor decides how long to wait,
/// but one that leaves in the middle of an upload that the guest does not read goes unnoticed.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// How long a guest may keep its side of a WebSocket open after the visitor has closed the other.
const LINGER: Duration = Duration::from_secs(5);

/// The connection to the guest lasts until `over` resolves, or the visitor has no more use for it.
pub async fn exchange(
    mut request: Request,
    visitor: &Visitor<'_>,
    guest: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    over: BoxFuture<'static, ()>,
) -> Result<Response, Problem> {
    let visitor_side = hop::is_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    headers::towards_guest(request.headers_mut(), visitor, visitor_side.is_some());
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;

    let (mut sender, connection) = http1::Builder::new()
        .max_header_size(MAX_HEAD_BYTES)
        .max_headers(MAX_RESPONSE_HEADERS)
        // As browsers do. The visitor gets only well-formed headers, since they are written anew.
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .handshake(TokioIo::new(guest))
        .await
        .map_err(|_| Problem::BadResponse)?;
    let (switch, switched) = oneshot::channel();
    let carry = async {
        // A failure reaches the visitor through the response or its body.
        let _ = connection.with_upgrades().await;
        if let Ok((visitor_side, guest_side)) = switched.await {
            let _ = join(visitor_side, guest_side).await;
        }
    };
    let carrier = AbortOnDropHandle::new(tokio::spawn(async {
        tokio::select! {
            biased;
            () = over => {}
            () = carry => {}
        }
    }));

    let moved = Arc::new(Notify::new());
    let note_move = Arc::clone(&moved);
    let request = request.map(|body| {
        body.map_frame(move |mut frame| {
            note_move.notify_one();
            frame.trailers_mut().into_iter().for_each(headers::remove_claims);
            frame
        })
    });
    let silence = async { while timeout(SILENCE_TIMEOUT, moved.notified()).await.is_ok() {} };
    let mut response = tokio::select! {
        response = sender.send_request(request) => response.map_err(|_| Problem::BadResponse)?,
        () = silence => return Err(Problem::NoResponse),
    };
    *response.version_mut() = Version::HTTP_11;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        headers::towards_visitor(response.headers_mut(), false);
        let confine = |mut frame: Frame<Bytes>| {
            frame.trailers_mut().into_iter().for_each(|trailers| headers::towards_visitor(trailers, false));
            frame
        };
        return Ok(response.map(|body| Body::new(with_guard(body.map_frame(confine), carrier))));
    }
    let visitor_side = visitor_side.filter(|_| hop::is_websocket(response.headers()));
    let sides = (visitor_side.ok_or(Problem::BadResponse)?, hyper::upgrade::on(&mut response));
    switch.send(sides).map_err(|_| Problem::BadResponse)?;
    carrier.detach();
    headers::towards_visitor(response.headers_mut(), true);
    Ok(response.map(|_| Body::empty()))
}

/// Copies both ways between the two sides of a WebSocket.
async fn join(visitor: OnUpgrade, guest: OnUpgrade) -> io::Result<()> {
    let sides = tokio::try_join!(visitor, guest).map_err(io::Error::other)?;
    let [(mut from_visitor, mut to_visitor), (mut from_guest, mut to_guest)] =
        <[_; 2]>::from(sides).map(|side| tokio::io::split(TokioIo::new(side)));
    let inwards = async {
        tokio::io::copy(&mut from_visitor, &mut to_guest).await?;
        to_guest.shutdown().await?;
        sleep(LINGER).await;
        Ok(())
    };
    let outwards = async {
        tokio::io::copy(&mut from_guest, &mut to_visitor).await?;
        to_visitor.shutdown().await
    };
    tokio::select! {
        ended = inwards => ended,
        ended = outwards => ended,
    }
}
