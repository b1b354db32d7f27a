//! Passing an HTTP message from one connection on to the next, as the gateway and previews do.

use http::header::{CONNECTION, CONTENT_LENGTH, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

/// Headers that describe one connection, and so are never passed on to the next.
pub(crate) const HOP_BY_HOP_HEADERS: [HeaderName; 5] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    TRANSFER_ENCODING,
    UPGRADE,
];

pub fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// As [`end`], for a request that keeps its framing. A client would drop the body of a `GET` whose length it
/// is not told, and a server sends trailers only to those who ask for them.
pub fn end_request(headers: &mut HeaderMap, websocket: bool) {
    let is_chunked = headers.contains_key(TRANSFER_ENCODING);
    let mut accepted =
        headers.get_all(TE).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let takes_trailers = accepted.any(|coding| coding.trim_ascii().eq_ignore_ascii_case(b"trailers"));
    end(headers, websocket);
    headers.remove(TE);
    if is_chunked {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

/// Removes what describes the connection that a message came on. With `websocket` that upgrade is kept.
/// No other ever is, since one such as `h2c` could carry more requests.
pub fn end(headers: &mut HeaderMap, websocket: bool) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let listed =
        headers.get_all(CONNECTION).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let listed: Vec<_> = listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    for name in listed.into_iter().chain(HOP_BY_HOP_HEADERS) {
        headers.remove(name);
    }
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}
