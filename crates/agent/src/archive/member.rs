//! Combines a tar header with the long names and PAX records before it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use forkyard_protocol::MAX_PATH_BYTES;
use tar::{EntryType, Header};

use super::unreadable;
use crate::refusal::{Result, invalid};

const DEFAULT_MODE: u32 = 0o644;

pub struct Member {
    /// Relative, with plain names only. It is empty only for the archive's top directory.
    pub path: PathBuf,
    pub kind: Kind,
    pub mode: u32,
    header: Header,
    extensions: Extensions,
}

#[derive(PartialEq, Eq)]
pub enum Kind {
    File {
        size: u64,
    },
    Directory,
    /// Its target is any text.
    Symlink(PathBuf),
    /// Its target is the path of another member.
    HardLink(PathBuf),
    Fifo,
    Device,
}

impl Member {
    pub(super) fn new(header: &Header, extensions: Extensions) -> Result<Self> {
        let (short_name, short_link) = (header.path_bytes(), header.link_name_bytes().unwrap_or_default());
        let name = extensions.get("path").unwrap_or(&short_name);
        let link = extensions.get("linkpath").unwrap_or(&short_link);
        let path = relative(name)?;
        let unsupported =
            |what| invalid(format_args!("{} is {what}, which is not supported", path.display()));
        let sparse = extensions.0.keys().any(|key| key.starts_with(b"GNU.sparse."));
        let kind = match header.entry_type() {
            kind if sparse || kind.is_gnu_sparse() => return Err(unsupported("a sparse file")),
            // The oldest format marks a directory by its name alone.
            EntryType::Regular if name.ends_with(b"/") && header.entry_size().is_ok_and(|size| size == 0) => {
                Kind::Directory
            }
            EntryType::Regular | EntryType::Continuous => {
                Kind::File { size: extensions.number("size", header.entry_size())? }
            }
            EntryType::Directory => Kind::Directory,
            EntryType::Symlink => Kind::Symlink(OsStr::from_bytes(link).into()),
            EntryType::Link => Kind::HardLink(relative(link)?),
            EntryType::Fifo => Kind::Fifo,
            EntryType::Char | EntryType::Block => Kind::Device,
            _ => return Err(unsupported("an entry of an unknown type")),
        };
        if path.as_os_str().is_empty() && kind != Kind::Directory {
            return Err(invalid("an entry of the archive has no name"));
        }
        let mode = header.mode().unwrap_or(DEFAULT_MODE) & 0o7777;
        Ok(Self { path, kind, mode, header: header.clone(), extensions })
    }

    /// The uid and gid. Some writers leave these fields blank for zero.
    pub fn owner(&self) -> Result<(u64, u64)> {
        let id = |key, field: io::Result<u64>| self.extensions.number(key, Ok(field.unwrap_or(0)));
        Ok((id("uid", self.header.uid())?, id("gid", self.header.gid())?))
    }

    /// In whole seconds since 1970.
    pub fn modified(&self) -> Result<i64> {
        self.extensions.number("mtime", Ok(self.header.mtime().unwrap_or(0).cast_signed()))
    }

    /// The names and values of its extended attributes.
    pub fn attributes(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let records = self.extensions.0.iter();
        records.filter_map(|(key, value)| Some((key.strip_prefix(b"SCHILY.xattr.")?, value.as_slice())))
    }
}

/// Drops a leading `/` and every `.`, as `tar` does.
fn relative(name: &[u8]) -> Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(name));
    let refused = |fault| invalid(format_args!("the path {} in the archive {fault}", path.display()));
    if name.len() > MAX_PATH_BYTES {
        return Err(refused("is too long"));
    }
    if name.contains(&0) {
        return Err(refused("holds a NUL byte"));
    }
    if path.components().any(|component| component == Component::ParentDir) {
        return Err(refused("contains `..`"));
    }
    Ok(path.components().filter(|component| matches!(component, Component::Normal(_))).collect())
}

/// PAX records by key. GNU's long names are kept under the keys that PAX has for them.
#[derive(Default)]
pub(super) struct Extensions(BTreeMap<Vec<u8>, Vec<u8>>);

impl Extensions {
    pub fn add(&mut self, kind: EntryType, mut data: &[u8]) -> Result<()> {
        if kind != EntryType::XHeader {
            let key = if kind == EntryType::GNULongName { "path" } else { "linkpath" };
            self.0.insert(key.into(), split_at(data, 0).map_or(data, |(name, _)| name).to_vec());
            return Ok(());
        }
        while !data.is_empty() {
            let (key, value) = take_record(&mut data).ok_or_else(|| invalid("a PAX header is malformed"))?;
            self.0.insert(key.to_vec(), value.to_vec());
        }
        Ok(())
    }

    /// An empty record leaves the header's own field in force.
    fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key.as_bytes()).map(Vec::as_slice).filter(|value| !value.is_empty())
    }

    /// The whole part of a record's number, or else the header's `field`.
    fn number<T: FromStr>(&self, key: &str, field: io::Result<T>) -> Result<T> {
        let Some(text) = self.get(key) else { return field.map_err(unreadable) };
        parse(split_at(text, b'.').map_or(text, |(whole, _)| whole))
            .ok_or_else(|| invalid(format_args!("the {key} in a PAX header is not a number")))
    }
}

/// Takes `LENGTH KEY=VALUE\n` off the front. The length counts the whole record.
fn take_record<'a>(data: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (digits, _) = split_at(data, b' ')?;
    let record = data.split_off(..parse(digits)?)?;
    split_at(record.get(digits.len() + 1..)?.strip_suffix(b"\n")?, b'=')
}

fn split_at(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let index = bytes.iter().position(|byte| *byte == separator)?;
    Some((&bytes[..index], &bytes[index + 1..]))
}

fn parse<T: FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::archive::Archive;
    use crate::archive::testing::Tar;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_accepted_path_stays_beneath_the_directory(name in "[a./]{0,12}") {
            match relative(name.as_bytes()) {
                Ok(path) => prop_assert!(path.is_relative() && path.iter().all(|part| part != ".." && part != ".")),
                Err(_) => prop_assert!(name.split('/').any(|part| part == "..")),
            }
        }

        #[test]
        fn an_attribute_may_hold_any_bytes(value in prop::collection::vec(prop::sample::select(b"\n\0= 1".to_vec()), 0..200)) {
            let tar = Tar::default().pax("SCHILY.xattr.user.a", &value).file("f", "").bytes();
            let member = Archive::new(tar.as_slice(), u64::MAX).next_member().unwrap().unwrap();
            prop_assert_eq!(member.attributes().collect::<Vec<_>>(), [(b"user.a".as_slice(), value.as_slice())]);
        }
    }

    #[test]
    fn malformed_records_are_refused() {
        for data in ["0 a=b\n", "1 a=b\n", "5 a=b\n", "7 a=b\n", "6 abc\n", "x a=b\n", "6 a=b\n6", "-6 a=b\n"]
        {
            assert!(Extensions::default().add(EntryType::XHeader, data.as_bytes()).is_err(), "{data:?}");
        }
    }
}
