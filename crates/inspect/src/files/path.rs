//! The `path` of a request, which is escaped as the names in replies are.

use std::path::PathBuf;

use forkyard_common::Result;
use forkyard_model::ApiError;
use forkyard_protocol::{MAX_PATH_BYTES, Name};

pub fn parse(text: &str) -> Result<Name, ApiError> {
    let path: Name = text.parse().map_err(|error| ApiError::invalid("path", error))?;
    if path.0.contains(&0) {
        Err(ApiError::invalid("path", "it contains a NUL character"))
    } else if path.0.len() > MAX_PATH_BYTES {
        Err(ApiError::invalid("path", format_args!("it is longer than {MAX_PATH_BYTES} bytes")))
    } else {
        Ok(path)
    }
}

/// Takes `path` relative to `directory`. Links and `..` are for the tool to resolve.
pub fn resolve(directory: &str, path: Option<Name>) -> Name {
    let directory = directory.trim_matches('/');
    match path.filter(|path| !path.0.is_empty()) {
        Some(path) if path.0.starts_with(b"/") => path,
        Some(path) if directory.is_empty() => Name([b"/", path.0.as_slice()].concat()),
        Some(path) => Name([b"/", directory.as_bytes(), b"/", &path.0].concat()),
        None => Name(format!("/{directory}").into()),
    }
}

/// The same path without `.` and spare slashes.
pub fn tidy(path: &Name) -> Name {
    Name(PathBuf::from_iter(path.as_path().components()).into_os_string().into_encoded_bytes())
}

/// The names that lead to an absolute path, if there is no link on the way.
pub fn names(path: &Name) -> Vec<Name> {
    let mut names = Vec::new();
    for name in path.0.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => drop(names.pop()),
            _ => names.push(Name(name.to_vec())),
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(directory: &str, path: &str) -> Name {
        resolve(directory, Some(parse(path).unwrap()))
    }

    #[test]
    fn the_directory_is_plain_text_and_the_path_is_escaped() {
        assert_eq!(resolved(r"/a\x41/", r"b\x41").0, br"/a\x41/bA");
        assert_eq!(
            [resolved("/", "a").0, resolved("/a", "/b").0, resolved("/a", "").0],
            [b"/a", b"/b", b"/a"]
        );
    }

    #[test]
    fn dots_and_spare_slashes_name_nothing() {
        assert_eq!(names(&resolved("/a/b", "../../.././/c/")), [Name(b"c".to_vec())]);
    }
}
