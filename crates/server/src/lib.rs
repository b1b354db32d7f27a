//! The HTTP API, terminals, previews and the dashboard. Routes are thin: they translate, call a service, and
//! translate back.

mod arrival;
mod audit;
mod auth;
mod body;
mod connection;
mod dashboard;
mod drain;
mod error;
mod extract;
mod idle;
mod link;
mod listen;
mod mcp;
mod observe;
mod openapi;
mod present;
mod preview;
mod replay;
mod router;
mod routes;
mod spec;
mod state;
mod stream;
mod terminal;
mod text;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::{OriginalUri, State};
use axum::routing::get;
use axum::{Json, Router, middleware};
use forkyard_sandbox::Membership;
use forkyard_share::Budget;
use forkyard_wire::{Code, Empty};
use futures_util::future::OptionFuture;
use http_body_util::BodyExt;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use crate::error::Failure;
use crate::idle::IdleConnections;
use crate::link::Links;
use crate::listen::Site;
use crate::state::AppState;

pub use crate::link::LinkTls;
pub use crate::listen::Listener;
pub use crate::present::Presenter;
pub use crate::state::Services;

#[derive(Debug)]
pub struct Listeners {
    /// It serves previews too.
    pub api: Listener,
    pub previews: Option<Listener>,
    pub metrics: Option<Listener>,
    /// For the other nodes of a cluster.
    pub link: Option<(TcpListener, LinkTls)>,
}

/// Takes new connections until the future is dropped.
pub async fn serve(listeners: Listeners, public_url: Option<&str>, services: Services) -> Infallible {
    let state = AppState::new(services);
    let links = listeners.link.as_ref().map(|(_, tls)| Arc::new(Links::new(state.get(), state.get(), tls)));
    // Each listener has its own part, so that a flood at one address closes no connection at another.
    let others = [listeners.previews.is_some(), listeners.metrics.is_some(), listeners.link.is_some()];
    let (count, division) = (1 + others.map(u64::from).iter().sum::<u64>(), state.get::<Budget>().division());
    let site = |router: Option<Router>, previews| Site {
        preview_service: state.get(),
        budget: state.get(),
        api: router.map(TowerToHyperService::new),
        previews,
        public_url: public_url.map(Arc::from),
        links: links.clone(),
        is_link: false,
        idle: Arc::new(IdleConnections::new(
            division.new_connections / count,
            division.idle_connections / count,
        )),
    };
    let routes = router(state.clone());
    let previews = listeners.previews.map(|listener| listener.serve(site(None, true)));
    let metrics =
        listeners.metrics.map(|listener| listener.serve(site(Some(observe::metrics(state.get())), false)));
    let link = listeners.link.map(|(socket, tls)| {
        Listener { socket, tls: Some(tls.server) }
            .serve(Site { is_link: true, ..site(Some(routes.clone()), true) })
    });
    let [previews, metrics, link] = [previews, metrics, link].map(OptionFuture::from);
    tokio::join!(listeners.api.serve(site(Some(routes), true)), previews, metrics, link).0
}

fn router(state: AppState) -> Router {
    let declared = routes::all();
    let document = Arc::new(openapi::complete(declared.document()));
    // Only what is the same for everyone is added here, since it needs no key and is not audited.
    let routes = declared
        .router(&state)
        .merge(routes::well_known())
        .route("/healthz", get(Json(Empty {})))
        .route("/readyz", get(ready))
        // Vercel's clients probe this before they open a terminal.
        .route("/health", get(Json(Empty {})))
        .route("/forkyard/v1/openapi.json", get(async move || Json(document.as_ref().clone())));
    // Some clients put `/api` before every path.
    let routes = Router::new()
        .nest("/api", routes.clone())
        .merge(routes)
        .merge(dashboard::routes())
        .fallback(no_route);
    routes.layer(middleware::from_fn_with_state(state.clone(), observe::observe)).with_state(state)
}

async fn ready(State(membership): State<Arc<dyn Membership>>) -> Result<Json<Empty>, Failure> {
    if membership.is_ready() {
        Ok(Json(Empty {}))
    } else {
        Err(Code::Unavailable.because("The node is draining.").into())
    }
}

async fn no_route(OriginalUri(uri): OriginalUri) -> Failure {
    Code::NotFound.because(format_args!("There is no route {}.", uri.path())).into()
}

/// Ties the life of `kept` to the body's.
fn with_guard<B: http_body::Body>(
    body: B,
    kept: impl Send,
) -> impl http_body::Body<Data = B::Data, Error = B::Error> {
    body.map_err(move |error| {
        let _kept = &kept;
        error
    })
}

/// Every lock here guards plain values that no panic leaves half-changed, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
