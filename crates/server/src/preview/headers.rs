//! Which headers pass between a visitor and a guest.

use std::net::IpAddr;

use axum::http::header::{ALT_SVC, EXPECT, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use forkyard_wire::hop;

use super::cookies;

/// Previews take these, too, to describe one connection.
const ALSO_HOP_BY_HOP: [&str; 2] = ["proxy-authenticate", "proxy-authorization"];
/// A reverse proxy in front of the server would take a header that begins so for a command.
const PROXY_COMMAND_PREFIX: &str = "x-accel-";
const CLEAR_SITE_DATA: &str = "clear-site-data";

/// Who asks, and for which origin as they see it.
pub struct Visitor<'a> {
    pub host: &'a Authority,
    pub address: IpAddr,
    pub secure: bool,
}

impl Visitor<'_> {
    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }
}

pub fn towards_guest(headers: &mut HeaderMap, visitor: &Visitor<'_>, websocket: bool) {
    hop::end_request(headers, websocket);
    headers.remove(EXPECT);
    remove_claims(headers);
    let (host, address) = (visitor.host.as_str(), visitor.address.to_string());
    for (name, value) in [
        (HOST, host),
        (HeaderName::from_static("x-forwarded-host"), host),
        (HeaderName::from_static("x-forwarded-proto"), visitor.scheme()),
        (HeaderName::from_static("x-forwarded-for"), &address),
    ] {
        headers.insert(name, value.try_into().expect("a host and an address are visible ASCII"));
    }
}

/// Leaves out what a visitor says of who it is. Trailers pass through this too.
pub fn remove_claims(headers: &mut HeaderMap) {
    let claims = ["forwarded", "x-real-ip", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"];
    remove_where(headers, |name| claims.contains(&name) || ALSO_HOP_BY_HOP.contains(&name));
}

/// Leaves out whatever would reach beyond the guest's own origin.
pub fn towards_visitor(headers: &mut HeaderMap, websocket: bool) {
    hop::end(headers, websocket);
    confine_clearing(headers);
    headers.remove(ALT_SVC);
    remove_where(headers, |name| name.starts_with(PROXY_COMMAND_PREFIX) || ALSO_HOP_BY_HOP.contains(&name));
    cookies::confine(headers);
}

/// Cookies would be cleared for the whole site. The rest is the origin's own.
fn confine_clearing(headers: &mut HeaderMap) {
    let asked: String =
        headers.get_all(CLEAR_SITE_DATA).iter().filter_map(|value| value.to_str().ok()).collect();
    headers.remove(CLEAR_SITE_DATA);
    for kind in [r#""cache""#, r#""storage""#] {
        if asked.contains(kind) || asked.contains(r#""*""#) {
            headers.append(CLEAR_SITE_DATA, HeaderValue::from_static(kind));
        }
    }
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}
