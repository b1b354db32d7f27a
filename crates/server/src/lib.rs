//! The HTTP API. Routes are thin: they translate, call [`Control`], and translate back.

mod auth;
mod drain;
mod error;
mod extract;
mod openapi;
mod routes;
mod stream;
mod text;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::OriginalUri;
use axum::http::Method;
use axum::routing::get;
use axum::serve::Listener;
use axum::{Json, Router, middleware};
use forkyard_control::Control;
use forkyard_wire::{Code, Empty};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use crate::error::Failure;

type Shared = Arc<Control>;

/// How long a connection may take to send a request's headers, or sit idle between requests.
const HEADER_PATIENCE: Duration = Duration::from_secs(60);

/// Serves the API until the future is dropped.
pub async fn serve(mut listener: TcpListener, control: Arc<Control>) -> Infallible {
    let service = TowerToHyperService::new(router(control));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
    loop {
        // This `accept` waits out errors, such as a shortage of descriptors.
        let (connection, _) = Listener::accept(&mut listener).await;
        // Streams send small records that must not wait for one another.
        let _ = connection.set_nodelay(true);
        tokio::spawn(http.serve_connection(TokioIo::new(connection), service.clone()));
    }
}

fn router(control: Shared) -> Router {
    let (routes, document) = routes::all().split_for_parts();
    let document = Arc::new(openapi::complete(document));
    // One layer guards every route, so none can forget to. Only the two added after it are open.
    let routes = routes
        .method_not_allowed_fallback(wrong_method)
        .route_layer(middleware::from_fn_with_state(Arc::clone(&control), auth::authenticate))
        .route("/healthz", get(Json(Empty {})))
        .route("/forkyard/v1/openapi.json", get(async move || Json(document.as_ref().clone())));
    // Some clients put `/api` before every path.
    Router::new().nest("/api", routes.clone()).merge(routes).fallback(no_route).with_state(control)
}

async fn no_route(OriginalUri(uri): OriginalUri) -> Failure {
    Code::NotFound.because(format_args!("There is no route {}.", uri.path())).into()
}

async fn wrong_method(method: Method, OriginalUri(uri): OriginalUri) -> Failure {
    Code::MethodNotAllowed.because(format_args!("The route {} does not take {method}.", uri.path())).into()
}
