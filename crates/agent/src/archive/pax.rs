//! The long names and PAX records that come before a tar header.

use std::collections::BTreeMap;
use std::str::FromStr;

use tar::EntryType;

use crate::refusal::{Result, invalid};

const NANOSECONDS: u32 = 1_000_000_000;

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
            if let b"GNU.sparse.offset" | b"GNU.sparse.numbytes" = key {
                // The first sparse format repeats these, where the second has one list.
                self.0.entry(b"GNU.sparse.map".into()).or_default().extend(value.iter().chain(b","));
            } else {
                self.0.insert(key.to_vec(), value.to_vec());
            }
        }
        Ok(())
    }

    /// An empty record leaves the header's own field in force.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key.as_bytes()).map(Vec::as_slice).filter(|value| !value.is_empty())
    }

    pub fn number(&self, key: &str) -> Result<Option<u64>> {
        self.parsed(key, parse)
    }

    /// Seconds since 1970, and nanoseconds after that.
    pub fn modified(&self) -> Result<Option<(i64, u32)>> {
        self.parsed("mtime", |text| {
            let (whole, fraction) = split_at(text, b'.').unwrap_or((text, b""));
            let (seconds, nanoseconds): (i64, u32) =
                (parse(whole)?, parse(&[fraction, b"000000000"].concat()[..9])?);
            let counts_back = whole.starts_with(b"-") && nanoseconds > 0;
            Some(if counts_back {
                (seconds.checked_sub(1)?, NANOSECONDS - nanoseconds)
            } else {
                (seconds, nanoseconds)
            })
        })
    }

    /// The names and values of the extended attributes.
    pub fn attributes(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let records = self.0.iter();
        records
            .filter_map(|(key, value)| Some((key.strip_prefix(b"SCHILY.xattr.")?.to_vec(), value.clone())))
            .collect()
    }

    fn parsed<T>(&self, key: &str, parse: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>> {
        let malformed = || invalid(format_args!("the {key} in a PAX header is not a number"));
        self.get(key).map(|text| parse(text).ok_or_else(malformed)).transpose()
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

pub fn parse<T: FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::archive::TarReader;
    use crate::archive::testing::Tar;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_attribute_may_hold_any_bytes(value in prop::collection::vec(prop::sample::select(b"\n\0= 1".to_vec()), 0..200)) {
            let tar = Tar::default().pax("SCHILY.xattr.user.a", &value).file("f", "").bytes();
            let member = TarReader::new(tar.as_slice(), u64::MAX).next_member().unwrap().unwrap();
            prop_assert_eq!(member.attributes, [(b"user.a".to_vec(), value)]);
        }
    }

    #[test]
    fn a_time_keeps_its_fraction_also_before_1970() {
        for (text, time) in [
            ("7", (7, 0)),
            ("7.25", (7, 250_000_000)),
            ("-0.25", (-1, 750_000_000)),
            ("1.0000000019", (1, 1)),
        ] {
            let extensions = Extensions([(b"mtime".into(), text.into())].into());
            assert_eq!(extensions.modified(), Ok(Some(time)), "{text}");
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
