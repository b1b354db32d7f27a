//! The HTTP API, terminals, previews and the dashboard. Routes are thin: they translate, call [`Control`], and
//! translate back.

mod arrival;
mod audit;
mod auth;
mod dashboard;
mod drain;
mod error;
mod extract;
mod listen;
mod mcp;
mod observe;
mod openapi;
mod preview;
mod routes;
mod stream;
mod terminal;
mod text;

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::OriginalUri;
use axum::http::Method;
use axum::routing::get;
use axum::{Json, Router, middleware};
use forkyard_control::Control;
use forkyard_wire::{Code, Empty};
use futures_util::future::OptionFuture;
use hyper_util::service::TowerToHyperService;

use crate::error::Failure;
pub use crate::listen::Listener;
use crate::listen::Site;

type Shared = Arc<Control>;

/// Serves the API until the future is dropped. The first two listeners serve previews, and the second nothing else.
pub async fn serve(
    api: Listener,
    previews: Option<Listener>,
    metrics: Option<Listener>,
    public_url: Option<&str>,
    control: Arc<Control>,
) -> Infallible {
    let site = |router: Option<Router>, previews| Site {
        control: Arc::clone(&control),
        api: router.map(TowerToHyperService::new),
        previews,
        public_url: public_url.map(Arc::from),
    };
    let previews = OptionFuture::from(previews.map(|listener| listener.serve(site(None, true))));
    let metrics =
        metrics.map(|listener| listener.serve(site(Some(observe::metrics(Arc::clone(&control))), false)));
    let api = api.serve(site(Some(router(Arc::clone(&control))), true));
    tokio::join!(api, previews, OptionFuture::from(metrics)).0
}

fn router(control: Shared) -> Router {
    let (routes, document) = routes::all().split_for_parts();
    let document = Arc::new(openapi::complete(document));
    // One layer guards every route, so none can forget to. Only those added after it need no key.
    // Another puts them in the audit log.
    let routes = routes
        .method_not_allowed_fallback(wrong_method)
        .route_layer(middleware::from_fn_with_state(Arc::clone(&control), auth::authenticate))
        .route(terminal::ROUTE, get(terminal::upgrade))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&control), audit::record))
        .merge(routes::well_known())
        .route("/healthz", get(Json(Empty {})))
        // Vercel's clients probe this before they open a terminal.
        .route("/health", get(Json(Empty {})))
        .route("/forkyard/v1/openapi.json", get(async move || Json(document.as_ref().clone())));
    // Some clients put `/api` before every path.
    let routes = Router::new()
        .nest("/api", routes.clone())
        .merge(routes)
        .merge(dashboard::routes())
        .fallback(no_route);
    routes.layer(middleware::from_fn_with_state(Arc::clone(&control), observe::observe)).with_state(control)
}

async fn no_route(OriginalUri(uri): OriginalUri) -> Failure {
    Code::NotFound.because(format_args!("There is no route {}.", uri.path())).into()
}

async fn wrong_method(method: Method, OriginalUri(uri): OriginalUri) -> Failure {
    Code::MethodNotAllowed.because(format_args!("The route {} does not take {method}.", uri.path())).into()
}
