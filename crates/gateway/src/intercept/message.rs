//! Checking a guest's request, and rewriting it and its response for the next connection. No I/O.

use forkyard_model::hop;
use forkyard_model::policy::HostName;
use http::header::{COOKIE, HOST};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, Version};
use url::Url;

/// The gateway's own answer to a request that it does not pass on.
#[derive(Debug)]
pub struct RequestRefusal(pub StatusCode, pub String);

impl RequestRefusal {
    pub fn bad_request(problem: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, problem.to_string())
    }
}

/// Makes sure that the request is for the connection's host and nobody else, and leaves it with one
/// `Host` and only the headers that will be passed on, which are then what the rules see.
pub fn check(request: &mut Parts, name: &HostName) -> Result<(), RequestRefusal> {
    // TRACE would echo the injected headers, and a tunnel would carry requests past the rules.
    if [Method::TRACE, Method::CONNECT]
        .iter()
        .any(|method| method.as_str().eq_ignore_ascii_case(request.method.as_str()))
    {
        return Err(RequestRefusal(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("{} is not passed on.", request.method),
        ));
    }
    if !request.uri.path().starts_with('/') {
        return Err(RequestRefusal::bad_request("The request's path must start with a slash."));
    }
    let headers = request.headers.get_all(HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
    let hosts: Vec<_> = request.uri.authority().cloned().map(Some).into_iter().chain(headers).collect();
    let is_ours = |host: &Option<Authority>| {
        host.as_ref().is_some_and(|host| {
            !host.as_str().contains('@') && HostName::parse(host.host()).as_ref() == Some(name)
        })
    };
    if !hosts.iter().all(is_ours) {
        return Err(RequestRefusal(
            StatusCode::MISDIRECTED_REQUEST,
            format!("This connection is only for {name}."),
        ));
    }
    let port = hosts.iter().flatten().next().and_then(Authority::port_u16);
    let host = port.map_or_else(|| name.to_string(), |port| format!("{name}:{port}"));

    let may_upgrade = request.version == Version::HTTP_11 && request.method == Method::GET;
    let websocket = may_upgrade && hop::is_websocket(&request.headers);
    hop::end(&mut request.headers, websocket);
    join_cookies(&mut request.headers)?;
    request.headers.insert(HOST, host.try_into().map_err(RequestRefusal::bad_request)?);
    Ok(())
}

/// HTTP/2 may send each cookie apart, and HTTP/1 takes only one such header.
fn join_cookies(headers: &mut HeaderMap) -> Result<(), RequestRefusal> {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = cookies.join(&b"; "[..]);
        headers.insert(COOKIE, joined.try_into().map_err(RequestRefusal::bad_request)?);
    }
    Ok(())
}

/// Readies a checked request for its host, with `injected` in place of the guest's own headers.
pub fn to_origin(request: &mut Parts, injected: HeaderMap) -> Result<(), RequestRefusal> {
    request.headers.extend(injected);
    let host = request
        .headers
        .remove(HOST)
        .ok_or_else(|| RequestRefusal::bad_request("The request has no host."))?;
    let uri = Uri::builder().scheme("https").authority(host.as_bytes()).path_and_query(target(request));
    set_uri(request, uri.build().map_err(RequestRefusal::bad_request)?);
    Ok(())
}

/// The URL as a token names it.
pub fn audience(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

/// Readies a checked request for a `forwardURL`. Any copies of these headers from the guest are replaced.
pub fn to_forwarder(
    request: &mut Parts,
    url: &Url,
    name: &HostName,
    port: u16,
    token: &str,
) -> Result<(), RequestRefusal> {
    let target = target(request);
    for (header, value) in [
        ("vercel-forwarded-host", name.as_str()),
        ("vercel-forwarded-scheme", "https"),
        ("vercel-forwarded-port", &port.to_string()),
        ("vercel-forwarded-path", &target),
        ("vercel-sandbox-oidc-token", token),
    ] {
        request.headers.insert(header, value.try_into().map_err(RequestRefusal::bad_request)?);
    }
    request.headers.remove(HOST);
    set_uri(request, format!("{}{target}", audience(url)).try_into().map_err(RequestRefusal::bad_request)?);
    Ok(())
}

fn target(request: &Parts) -> String {
    let query = request.uri.query().map(|query| format!("?{query}"));
    format!("{}{}", request.uri.path(), query.unwrap_or_default())
}

/// The client writes `Host` from the URI, and speaks HTTP/2 if its connection does.
fn set_uri(request: &mut Parts, uri: Uri) {
    (request.uri, request.version) = (uri, Version::HTTP_11);
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    fn checked(method: &str, uri: &str, headers: &[(&str, &str)]) -> Result<Parts, StatusCode> {
        let request = Request::builder().method(method).uri(uri);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (mut parts, ()) = request.body(()).unwrap().into_parts();
        check(&mut parts, &HostName::parse("a.test").unwrap()).map(|()| parts).map_err(|refusal| refusal.0)
    }

    #[test]
    fn every_mention_of_a_host_must_be_the_connections() {
        assert_eq!(checked("GET", "/", &[("host", "A.test.:8443")]).unwrap().headers[HOST], "a.test:8443");
        for (uri, headers) in [
            ("/", &[("host", "b.test")][..]),
            ("/", &[("host", "a.test"), ("host", "b.test")]),
            ("/", &[("host", "b.test@a.test")]),
            ("https://b.test/", &[("host", "a.test")]),
        ] {
            assert_eq!(
                checked("GET", uri, headers).err(),
                Some(StatusCode::MISDIRECTED_REQUEST),
                "{headers:?}"
            );
        }
    }

    #[test]
    fn a_guest_cannot_strip_an_injected_header_or_upgrade_past_the_rules() {
        let headers = [("connection", "x-key, Upgrade"), ("upgrade", "h2c"), ("x-key", "a"), ("x-key", "b")];
        let mut request = checked("GET", "/p?q", &headers).unwrap();
        let injected = HeaderMap::from_iter([("x-key".parse().unwrap(), "ours".parse().unwrap())]);
        to_origin(&mut request, injected.clone()).unwrap();
        assert_eq!((request.uri.to_string().as_str(), request.headers), ("https://a.test/p?q", injected));
    }
}
