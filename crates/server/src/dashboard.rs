//! The dashboard's files, which are the same for everyone and so need no key.
//!
//! The page is a client like any other: it sends its key in a header, and nothing here or in the API reads
//! a cookie. So a request that another site makes the browser send, even a preview's, carries no authority.

use crate::state::AppState;
use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};

use crate::extract::Path;

/// It has `xterm/` only if `make` has put that there.
static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../dashboard");

/// With no trusted type to be had, the browser refuses to parse any string as markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; frame-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// xterm.js interprets a guest's bytes and needs inline styles. So it has a frame of its own, with no
/// origin, and thus no key, and with no way to make a request.
const SCREEN: &str = "screen.html";
const SCREEN_POLICY: &str = "sandbox allow-scripts; default-src 'none'; script-src 'self'; \
    style-src 'self' 'unsafe-inline'; frame-ancestors 'self'; base-uri 'none'; form-action 'none'";

pub fn routes() -> Router<AppState> {
    // Relative, so that it holds behind a proxy that adds a prefix.
    let redirect = get(Redirect::temporary("dashboard/"));
    Router::new()
        .route("/", redirect.clone())
        .route("/dashboard", redirect)
        .route("/dashboard/", get(async || file("index.html")))
        .route("/dashboard/{*path}", get(async |Path(path): Path<String>| file(&path)))
}

fn file(path: &str) -> Result<Response, StatusCode> {
    let (file, media_type) = FILES.get_file(path).zip(media_type(path)).ok_or(StatusCode::NOT_FOUND)?;
    let headers = [
        ("content-type", media_type),
        ("content-security-policy", if path == SCREEN { SCREEN_POLICY } else { POLICY }),
        // A page that opens the dashboard, or that it opens, keeps no handle on it.
        ("cross-origin-opener-policy", "same-origin"),
        // A preview may be on the same site, and would then share this page's process.
        ("origin-agent-cluster", "?1"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-cache"),
    ];
    Ok((headers, file.contents()).into_response())
}

fn media_type(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')?.1 {
        "html" => Some("text/html; charset=utf-8"),
        "js" => Some("text/javascript; charset=utf-8"),
        "css" => Some("text/css; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}
