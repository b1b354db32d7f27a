//! Answers the requests that bear a preview's name. Neither the visitor nor the guest is trusted.

mod cookies;
mod headers;
mod problem;
mod relay;

use std::net::{IpAddr, Ipv6Addr};

use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Redirect, Response};
use forkyard_sandbox::{Preview, Previews};
use forkyard_share::Budget;
use forkyard_wire::PREVIEW_ENTRANCE;
use http_body::Body as _;

use self::headers::Visitor;
use crate::arrival::{Arrival, PreviewName};
use crate::connection::ClientConnection;
use crate::drain;
use crate::replay::Replay;

pub use self::problem::Problem;
pub use self::relay::MAX_RESPONSE_HEADERS;

pub async fn answer(
    previews: &Previews,
    budget: &Budget,
    name: &PreviewName,
    arrival: &Arrival,
    connection: &ClientConnection,
    is_placed: bool,
    request: Request,
) -> Result<Response, Problem> {
    let mut request = request.map(drain::when_dropped);
    let host = arrival
        .authority
        .as_ref()
        .filter(|_| request.method() != Method::CONNECT)
        .ok_or(Problem::NotFound)?;
    let secure = name.redirected || previews.origin().secure;
    let visitor = Visitor { host, address: arrival.peer, secure };

    let preview = previews.find(&name.subdomain).await?.ok_or(Problem::NotFound)?;
    if preview.is_private() && request.uri().path() == PREVIEW_ENTRANCE {
        return enter(previews, preview, request.uri().query().unwrap_or_default(), secure);
    }
    if preview.is_private() && is_from_elsewhere(request.headers(), &visitor) {
        return Err(Problem::OtherOrigin);
    }
    let passes = cookies::take_passes(request.headers_mut());
    let admission =
        previews.admit_visitor(preview, passes.iter().map(String::as_str)).ok_or(Problem::NeedsLink)?;
    let network = network_of(arrival.peer);
    let account = budget.account(admission.project()).part(network.to_string());
    connection.charge(&account).or(Err(Problem::Busy))?;
    if !request.body().is_end_stream() {
        connection.charge_upload().or(Err(Problem::Busy))?;
    }
    let (guest, over) = previews.visit(admission, network, is_placed).await?;
    request.extensions_mut().remove().iter().for_each(Replay::forget);
    relay::exchange(request, &visitor, guest, over).await
}

/// What tells visitors apart. One with IPv6 can choose the second half of its address.
fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

/// Trades a link for a cookie, and leaves the link's address at once, so that no page can read it.
fn enter(previews: &Previews, preview: Preview, query: &str, secure: bool) -> Result<Response, Problem> {
    let (_, pass) = form_urlencoded::parse(query.as_bytes())
        .find(|(name, _)| name == "token")
        .ok_or(Problem::NeedsLink)?;
    let admission = previews.admit_visitor(preview, [pass.as_ref()]);
    let time_left = admission.and_then(|admission| admission.time_left()).ok_or(Problem::NeedsLink)?;
    let cookie = cookies::with_pass(&pass, time_left, secure);
    Ok(([(SET_COOKIE, cookie.as_str()), (CACHE_CONTROL, "no-store")], Redirect::to("/")).into_response())
}

/// Sibling previews are one site to a browser, so it would send the cookie with their pages' requests too.
fn is_from_elsewhere(headers: &HeaderMap, visitor: &Visitor<'_>) -> bool {
    let own = format!("{}://{}", visitor.scheme(), visitor.host);
    // A page that withholds its referrer sends the origin `null` even to itself.
    let vouched_for = headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin");
    !vouched_for && headers.get(ORIGIN).is_some_and(|origin| *origin != own)
}
