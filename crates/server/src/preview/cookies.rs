//! The cookie that holds a private preview's pass, and the limits on a guest's own cookies.

use std::time::Duration;

use axum::http::header::{COOKIE, Entry, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};

const PASS_COOKIE: &str = "forkyard_preview";

/// With no `Domain`, it goes back to this one host alone.
pub fn with_pass(pass: &str, time_left: Duration, secure: bool) -> String {
    // A partitioned cookie also works in a frame on another site, but browsers take one only over TLS.
    let scope = if secure { "Secure; SameSite=None; Partitioned" } else { "SameSite=Lax" };
    format!("{PASS_COOKIE}={pass}; Path=/; Max-Age={}; HttpOnly; {scope}", time_left.as_secs() + 1)
}

/// Takes every pass out of a request, so that a cookie of that name from a sibling's script hides none.
pub fn take_passes(headers: &mut HeaderMap) -> Vec<String> {
    let mut passes = Vec::new();
    rewrite(headers, COOKIE, |mut cookies| {
        let ours = cookies.extract_if(.., |cookie| is_named(cookie, PASS_COOKIE));
        passes.extend(ours.map(|cookie| String::from_utf8_lossy(split(cookie).1).into_owned()));
        cookies
    });
    passes
}

/// Makes each cookie in a response host-only, and drops any that would replace the pass.
pub fn confine(headers: &mut HeaderMap) {
    rewrite(headers, SET_COOKIE, |parts| match parts.split_first() {
        Some((cookie, attributes)) if !is_named(cookie, PASS_COOKIE) => {
            let kept = attributes.iter().filter(|attribute| !is_named(attribute, "domain"));
            [cookie].into_iter().chain(kept).copied().collect()
        }
        _ => Vec::new(),
    });
}

/// Edits each value of a header as a list of what its semicolons separate. Browsers know no quoting there.
fn rewrite(headers: &mut HeaderMap, name: HeaderName, mut edit: impl FnMut(Vec<&[u8]>) -> Vec<&[u8]>) {
    let Entry::Occupied(entry) = headers.entry(&name) else { return };
    let values: Vec<_> = entry.remove_entry_mult().1.collect();
    for value in values {
        let edited = edit(value.as_bytes().split(|byte| *byte == b';').collect()).join(&b';');
        if let edited @ [_, ..] = edited.trim_ascii() {
            headers.append(&name, HeaderValue::from_bytes(edited).expect("a part of a valid value is valid"));
        }
    }
}

fn is_named(pair: &[u8], name: &str) -> bool {
    split(pair).0.eq_ignore_ascii_case(name.as_bytes())
}

fn split(pair: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = pair.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const OTHER: &str = "[a-c]{1,3}=[a-z=\",é]{0,6}(domain=x)?";

    fn headers(name: HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, HeaderValue::from_bytes(value.as_bytes()).unwrap())])
    }

    /// Each item, and whether it is of the first kind.
    fn mixture(first: &'static str) -> impl Strategy<Value = Vec<(String, bool)>> {
        prop::collection::vec(prop_oneof![(first, Just(true)), (OTHER, Just(false))], 0..8)
    }

    fn joined<'a>(items: impl Iterator<Item = &'a (String, bool)>) -> String {
        items.map(|(item, _)| format!("; {item}")).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn a_guests_cookie_loses_every_domain_and_nothing_else(attributes in mixture("[ \t]{0,2}(?i-u:domain)[ \t]{0,2}(=[a-z.\"]{0,9})?")) {
            let mut response = headers(SET_COOKIE, &format!("domain=1{}", joined(attributes.iter())));
            confine(&mut response);
            let expected = format!("domain=1{}", joined(attributes.iter().filter(|(_, domain)| !domain)));
            prop_assert_eq!(response, headers(SET_COOKIE, &expected));
        }

        #[test]
        fn every_pass_is_taken_and_every_other_cookie_is_left(cookies in mixture("forkyard_preview=[0-9.]{1,9}")) {
            let mut request = headers(COOKIE, &format!("first=1{}", joined(cookies.iter())));
            let passes = cookies.iter().filter_map(|(cookie, _)| cookie.strip_prefix("forkyard_preview="));
            prop_assert_eq!(take_passes(&mut request), passes.collect::<Vec<_>>());
            let expected = format!("first=1{}", joined(cookies.iter().filter(|(_, pass)| !pass)));
            prop_assert_eq!(request, headers(COOKIE, &expected));
        }
    }
}
