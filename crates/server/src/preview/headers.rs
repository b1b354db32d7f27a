//! Which headers pass between a visitor and a guest.

use std::net::IpAddr;

use axum::http::header::{ALT_SVC, EXPECT, FORWARDED, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName};
use forkyard_wire::hop;

use super::cookies;

/// Previews take these, too, to describe one connection.
const ALSO_HOP_BY_HOP: [&str; 4] = ["proxy-authenticate", "proxy-authorization", "te", "trailer"];
/// A reverse proxy in front of the server would take a header that begins so for a command.
const PROXY_COMMAND_PREFIX: &str = "x-accel-";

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
    for_next_hop(headers, websocket);
    headers.remove(EXPECT);
    headers.remove(FORWARDED);
    headers.remove("x-real-ip");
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

/// Leaves out whatever would reach beyond the guest's own origin.
pub fn towards_visitor(headers: &mut HeaderMap, websocket: bool) {
    for_next_hop(headers, websocket);
    // It clears the cookies of the whole site.
    headers.remove("clear-site-data");
    headers.remove(ALT_SVC);
    remove_where(headers, |name| name.starts_with(PROXY_COMMAND_PREFIX));
    cookies::confine(headers);
}

fn for_next_hop(headers: &mut HeaderMap, websocket: bool) {
    hop::end(headers, websocket);
    for name in ALSO_HOP_BY_HOP {
        headers.remove(name);
    }
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}
