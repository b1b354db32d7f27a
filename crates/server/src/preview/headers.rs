//! Which headers pass between a visitor and a guest.

use std::net::IpAddr;

use axum::http::header::{
    ALT_SVC, CONNECTION, CONTENT_LENGTH, EXPECT, FORWARDED, HOST, TRANSFER_ENCODING, UPGRADE,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue};

use super::cookies;

/// These describe one connection, so hyper writes its own for the next.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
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

pub fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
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
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let listed =
        headers.get_all(CONNECTION).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let listed: Vec<_> = listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}
