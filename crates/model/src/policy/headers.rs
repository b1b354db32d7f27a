//! Headers that a caller has the gateway set. No message and no `Debug` output shows a value.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::ApiError;
use crate::check::{quoted, require};
use crate::hop::HOP_BY_HOP_HEADERS;

const MAX_HEADERS: usize = 64;
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, Default)]
pub struct Headers {
    /// As the caller wrote them.
    pub names: Vec<String>,
    pub map: HeaderMap,
}

impl Headers {
    pub(crate) fn parse<'a>(
        field: &str,
        given: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Result<Self, ApiError> {
        let mut headers = Self::default();
        for (name, value) in given {
            require(headers.names.len() < MAX_HEADERS, field, format_args!("there are over {MAX_HEADERS}"))?;
            let invalid =
                |problem| ApiError::invalid(field, format_args!("header {} {problem}", quoted(name)));
            let (parsed, value) = parse_one(name.trim(), value.trim()).map_err(invalid)?;
            if headers.map.insert(parsed, value).is_some() {
                return Err(invalid("is given twice"));
            }
            headers.names.push(name.trim().to_owned());
        }
        Ok(headers)
    }
}

fn parse_one(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = HeaderName::try_from(name).ok().filter(|_| name.len() <= MAX_NAME_BYTES);
    let name = parsed.ok_or("does not have a valid name")?;
    if HOP_BY_HOP_HEADERS.contains(&name) || name == header::CONTENT_LENGTH || name == header::TRAILER {
        return Err("frames the message, so only the gateway sets it");
    }
    if value.len() > MAX_VALUE_BYTES {
        return Err("has a value of over 16 KiB");
    }
    if name == header::HOST && (value.contains('@') || value.parse::<http::uri::Authority>().is_err()) {
        return Err("must be a host, with or without a port");
    }
    let mut value = HeaderValue::try_from(value).or(Err("has a control character in its value"))?;
    value.set_sensitive(true);
    Ok((name, value))
}
