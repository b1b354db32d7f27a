//! Parsers for the durations among the server's settings.

use forkyard_cli::parse;
use jiff::SignedDuration;

pub fn milliseconds(text: &str) -> Result<u64, &'static str> {
    let duration: SignedDuration =
        text.trim().to_lowercase().parse().or(Err("write a duration such as 45m or 24h"))?;
    let milliseconds = u64::try_from(duration.as_millis()).ok();
    milliseconds
        .filter(|ms| (1000..=365 * forkyard_wire::DAY).contains(ms))
        .ok_or("it must be from a second to a year")
}

pub fn period(text: &str) -> Result<u64, &'static str> {
    Some(parse::milliseconds(text)?)
        .filter(|ms| (1000..=3650 * forkyard_wire::DAY).contains(ms))
        .ok_or("it must be from a second to 3650 days")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_durations_are_read_as_people_type_them() {
        for text in ["2GiB", "2 gib", " 2048MiB "] {
            assert_eq!(parse::size(0)(text), Ok(2 << 30), "{text}");
        }
        for text in ["90m", "1H 30M", "1.5 hours"] {
            assert_eq!(milliseconds(text), Ok(5_400_000), "{text}");
        }
    }
}
