//! Limits and checks that several requests share.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::ApiError;

/// The largest JSON request body.
pub const MAX_JSON_BYTES: usize = 4 * 1024 * 1024;
/// Linux refuses a longer argument or environment entry.
const MAX_STRING_BYTES: usize = 128 * 1024 - 1;
const MAX_ARGUMENTS_BYTES: usize = 1024 * 1024;
const MAX_ENVIRONMENT_BYTES: usize = 512 * 1024;
const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 128;
const MAX_IMAGE_NAME_BYTES: usize = 255;
const MAX_QUOTED_CHARACTERS: usize = 256;

pub type Checked = Result<(), ApiError>;

pub fn require(holds: bool, field: impl Display, problem: impl Display) -> Checked {
    if holds { Ok(()) } else { Err(ApiError::invalid(field, problem)) }
}

pub fn within(field: &str, value: Option<u64>, range: RangeInclusive<u64>) -> Checked {
    let holds = value.is_none_or(|value| range.contains(&value));
    require(holds, field, format_args!("it must be from {} to {}", range.start(), range.end()))
}

/// Text that can be handed to the kernel. The message never repeats it, since it may be a secret.
pub fn text(field: impl Display, text: &str, max_bytes: usize) -> Checked {
    require(!text.contains('\0'), &field, "it contains a NUL character")?;
    require(text.len() <= max_bytes, field, format_args!("it is longer than {max_bytes} bytes"))
}

/// A caller's text for a message: in quotes, escaped, and cut short if it is long.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(MAX_QUOTED_CHARACTERS).collect::<String>())
}

pub fn path(field: &str, path: &str) -> Checked {
    require(!path.is_empty(), field, "it is empty")?;
    text(field, path, MAX_PATH_BYTES)
}

/// Checks the name of a sandbox or another thing that callers name.
pub fn check_name(field: &str, name: &str) -> Result<(), ApiError> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let holds = plain && (1..=MAX_NAME_BYTES).contains(&name.len());
    require(holds, field, format_args!("use 1 to {MAX_NAME_BYTES} letters, digits, hyphens and underscores"))
}

/// Checks the name of an image or a runtime, which can have a path, a tag and a digest.
pub fn check_image_name(field: &str, name: &str) -> Result<(), ApiError> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte));
    let holds = plain
        && name.len() <= MAX_IMAGE_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric());
    require(
        holds,
        field,
        format_args!("write it as `name` or `name:tag`, in up to {MAX_IMAGE_NAME_BYTES} characters"),
    )
}

pub fn arguments(arguments: &[String]) -> Checked {
    for (index, argument) in arguments.iter().enumerate() {
        text(format_args!("args[{index}]"), argument, MAX_STRING_BYTES)?;
    }
    total("args", arguments.iter().map(String::len), MAX_ARGUMENTS_BYTES)
}

pub fn environment(environment: &BTreeMap<String, String>) -> Checked {
    for (name, value) in environment {
        let plain = !name.is_empty() && !name.contains(['=', '\0']) && name.len() <= MAX_PATH_BYTES;
        require(plain, "env", "a variable's name is empty, too long, or contains `=` or a NUL character")?;
        text(format_args!("env.{name}"), value, MAX_STRING_BYTES - name.len() - 1)?;
    }
    total("env", environment.iter().map(|(name, value)| name.len() + 1 + value.len()), MAX_ENVIRONMENT_BYTES)
}

/// Counts each string with its terminator, so that empty ones are not free.
fn total(field: &str, lengths: impl Iterator<Item = usize>, max_bytes: usize) -> Checked {
    let total: usize = lengths.map(|length| length + 1).sum();
    require(total <= max_bytes, field, format_args!("together they are longer than {max_bytes} bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_argument_that_linux_takes_is_allowed() {
        assert!(arguments(&["x".repeat(131_071)]).is_ok());
        let error = arguments(&[String::new(), "x".repeat(131_072)]).unwrap_err();
        assert_eq!(error.message, "Invalid `args[1]`: it is longer than 131071 bytes.");
    }

    #[test]
    fn empty_arguments_count_towards_the_total() {
        assert!(arguments(&vec![String::new(); MAX_ARGUMENTS_BYTES + 1]).is_err());
    }

    #[test]
    fn a_refused_variable_is_named_and_its_value_is_not() {
        let error = environment(&[("TOKEN".to_owned(), "hunter2\0".to_owned())].into()).unwrap_err();
        assert_eq!(error.message, "Invalid `env.TOKEN`: it contains a NUL character.");
    }
}
