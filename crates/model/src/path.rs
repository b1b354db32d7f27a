//! Paths in a sandbox's files.

use crate::{ApiError, check};

/// Takes `path`, the value of the request's `field`, relative to the absolute directory `base`.
///
/// The text is only joined. Links and `..` are for the guest's own view of its files to resolve.
pub fn resolve_path(base: &str, field: &str, path: Option<&str>) -> Result<String, ApiError> {
    let Some(path) = path else { return Ok(base.to_owned()) };
    check::path(field, path)?;
    Ok(if path.starts_with('/') { path.to_owned() } else { format!("{}/{path}", base.trim_end_matches('/')) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_is_joined_and_an_absolute_one_stands() {
        assert_eq!(resolve_path("/", "path", Some("a/../b")).unwrap(), "/a/../b");
        assert_eq!(resolve_path("/vercel", "path", Some("/etc")).unwrap(), "/etc");
        assert_eq!(resolve_path("/vercel", "cwd", None).unwrap(), "/vercel");
    }
}
