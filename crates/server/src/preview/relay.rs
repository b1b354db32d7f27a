//! Passes one request to a guest's server, and its response back, as the bytes come.
//!
//! Each request has a connection of its own to the guest, so no response can be taken for another's.

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, Uri, Version};
use axum::response::Response;
use forkyard_wire::hop;
use futures_util::future::BoxFuture;
use hyper::client::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Problem;
use super::headers::{self, Visitor};
use crate::keeping;

/// The most for a response's status line and headers together, and the most headers.
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 100;
/// From the start of a request to the start of its response. A first page may have to be compiled.
const RESPONSE_PATIENCE: Duration = Duration::from_secs(5 * 60);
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
        .max_headers(MAX_HEADERS)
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

    let response = timeout(RESPONSE_PATIENCE, sender.send_request(request)).await;
    let mut response = response.map_err(|_| Problem::NoResponse)?.map_err(|_| Problem::BadResponse)?;
    *response.version_mut() = Version::HTTP_11;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        headers::towards_visitor(response.headers_mut(), false);
        return Ok(response.map(|body| Body::new(keeping(body, carrier))));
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
