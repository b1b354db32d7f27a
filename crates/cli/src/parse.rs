//! Parsers for the values of arguments.

use bytesize::ByteSize;
use forkyard_wire::{ApiError, SnapshotId, check_name};
use jiff::{Span, SpanRelativeTo};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

pub fn name(text: &str) -> Result<String, ApiError> {
    check_name("name", text.trim()).map(|()| text.trim().to_owned())
}

pub fn snapshot_id(text: &str) -> Result<SnapshotId, &'static str> {
    text.trim()
        .parse()
        .or(Err("give a snapshot's id, which starts with snap_; `forkyard snapshot list` shows them"))
}

/// A duration as people write it.
pub fn milliseconds(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_lowercase();
    // Zero alone needs no unit.
    let span = if text == "0" { Ok(Span::new()) } else { text.parse() };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let milliseconds = duration.ok().and_then(|duration| u64::try_from(duration.as_millis()).ok());
    milliseconds.ok_or("write a duration with its unit, such as 90m, 24h or 7d")
}

/// One of the API's words, such as a role, in any case.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.trim().to_lowercase().into_deserializer())
}

pub fn size(least: u64) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| match text.trim().parse::<ByteSize>() {
        Ok(size) if (ByteSize(least)..=ByteSize::pib(1)).contains(&size) => Ok(size.as_u64()),
        Ok(_) => Err(format!("it must be from {} to 1 PiB", ByteSize(least))),
        Err(_) => Err("write a size such as 512MiB or 2GiB".to_owned()),
    }
}
