//! Paths in a sandbox or in an archive. `std::path` would read them by the rules of the system that we run on.

use std::fmt;
use std::path::{Path, is_separator};

use forkyard_wire::Name;

/// Any bytes, divided by slashes. It behaves as [`Path`] does on Unix, and is displayed escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnixPath(Vec<u8>);

impl UnixPath {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().to_vec())
    }

    /// A path of this machine, with slashes for its separators.
    pub fn from_local(path: &Path) -> Self {
        let bytes = path.as_os_str().as_encoded_bytes().iter();
        Self(bytes.map(|&byte| if is_separator(byte.into()) { b'/' } else { byte }).collect())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn to_str(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }

    /// Its names and `..`s, after any `/` or `.` that it starts with.
    pub fn components(&self) -> impl Iterator<Item = &[u8]> {
        let start = match self.as_bytes() {
            [b'/', ..] | [b'.'] | [b'.', b'/', ..] => Some(&self.0[..1]),
            _ => None,
        };
        let rest = self.0.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b"."));
        start.into_iter().chain(rest)
    }

    pub fn join(&self, other: &Self) -> Self {
        let mut joined = self.clone();
        joined.push(other.as_bytes());
        joined
    }

    fn push(&mut self, other: &[u8]) {
        if other.starts_with(b"/") {
            self.0.clear();
        } else if self.0.last().is_some_and(|last| *last != b'/') {
            self.0.push(b'/');
        }
        self.0.extend(other);
    }

    /// Its parent and its last name, if it ends in one.
    pub fn split_last(&self) -> Option<(Self, Self)> {
        let mut components: Vec<_> = self.components().collect();
        let name = components.pop().filter(|last| is_name(last))?;
        Some((components.into_iter().collect(), Self::new(name)))
    }

    pub fn starts_with(&self, base: &Self) -> bool {
        let mut own = self.components();
        base.components().all(|component| own.next() == Some(component))
    }
}

/// Whether a component names an entry of a directory.
pub fn is_name(component: &[u8]) -> bool {
    !matches!(component, b"/" | b"." | b"..")
}

impl<'a> FromIterator<&'a [u8]> for UnixPath {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(components: I) -> Self {
        let mut path = Self::default();
        components.into_iter().for_each(|component| path.push(component));
        path
    }
}

impl fmt::Display for UnixPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Name(self.0.clone()).fmt(formatter)
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    fn every_path(length: usize) -> Vec<String> {
        let shorter = if length == 0 { Vec::new() } else { every_path(length - 1) };
        let longer =
            shorter.iter().flat_map(|path| ["a", ".", "/", "\\"].map(|next| format!("{path}{next}")));
        longer.chain([String::new()]).collect()
    }

    #[test]
    fn a_path_is_divided_as_on_unix() {
        for text in every_path(6) {
            let (ours, theirs) = (UnixPath::new(&text), Path::new(&text));
            assert!(ours.components().eq(theirs.iter().map(|part| part.as_encoded_bytes())), "{text}");
            let split = ours.split_last();
            let split = split.as_ref().map(|(parent, name)| {
                (Path::new(parent.to_str().unwrap()), Path::new(name.to_str().unwrap()).as_os_str())
            });
            assert_eq!(split, theirs.parent().zip(theirs.file_name()), "{text}");
        }
    }

    #[test]
    fn paths_are_joined_and_compared_as_on_unix() {
        let paths = every_path(3);
        for (first, second) in paths.iter().flat_map(|first| paths.iter().map(move |second| (first, second)))
        {
            let (ours, theirs, other) = (UnixPath::new(first), Path::new(first), UnixPath::new(second));
            assert_eq!(ours.join(&other).to_str(), theirs.join(second).to_str());
            assert_eq!(ours.starts_with(&other), theirs.starts_with(second), "{first} and {second}");
        }
    }
}
