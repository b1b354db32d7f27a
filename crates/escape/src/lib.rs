//! File names, paths and link targets, which are any bytes, as text that is safe to show.

use std::fmt::{self, Write};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Bytes that are written as UTF-8 text, with `\\` for a backslash and `\xNN` for each byte that is not
/// UTF-8 or belongs to a character that steers a display. No two names are written alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Name(pub Vec<u8>);

#[derive(Debug, thiserror::Error)]
#[error(r"a backslash begins an escape: write \\ for a backslash, and \xNN for any byte but NUL")]
pub struct InvalidEscape;

#[cfg(unix)]
impl Name {
    pub fn as_path(&self) -> &std::path::Path {
        use std::os::unix::ffi::OsStrExt;

        std::ffi::OsStr::from_bytes(&self.0).as_ref()
    }
}

/// Whether a character moves a terminal's cursor, breaks a line, or reorders the text around it.
pub fn steers_display(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A guest's text, with what could make a terminal hide or forge a part of it escaped.
pub fn defuse(text: &str) -> String {
    let mut defused = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_display(character) && !matches!(character, '\n' | '\t') {
            defused += &Name(character.to_string().into()).to_string();
        } else {
            defused.push(character);
        }
    }
    defused
}

impl fmt::Display for Name {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape = |text: &mut fmt::Formatter<'_>, bytes: &[u8]| {
            bytes.iter().try_for_each(|byte| write!(text, r"\x{byte:02x}"))
        };
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\\' => text.write_str(r"\\")?,
                    _ if steers_display(character) => {
                        escape(text, character.encode_utf8(&mut [0; 4]).as_bytes())?;
                    }
                    _ => text.write_char(character)?,
                }
            }
            escape(text, chunk.invalid())?;
        }
        Ok(())
    }
}

impl FromStr for Name {
    type Err = InvalidEscape;

    fn from_str(mut text: &str) -> Result<Self, InvalidEscape> {
        let mut bytes = Vec::with_capacity(text.len());
        while let Some((plain, rest)) = text.split_once('\\') {
            let (byte, rest) = take_escape(rest).ok_or(InvalidEscape)?;
            bytes.extend(plain.bytes().chain([byte]));
            text = rest;
        }
        bytes.extend(text.bytes());
        Ok(Self(bytes))
    }
}

/// Reads what follows a backslash.
fn take_escape(text: &str) -> Option<(u8, &str)> {
    if let Some(rest) = text.strip_prefix('\\') {
        return Some((b'\\', rest));
    }
    let (digits, rest) = text.strip_prefix('x')?.split_at_checked(2)?;
    let byte = u8::from_str_radix(digits, 16).ok()?;
    (byte != 0 && !digits.starts_with('+')).then_some((byte, rest))
}

impl TryFrom<String> for Name {
    type Error = InvalidEscape;

    fn try_from(text: String) -> Result<Self, InvalidEscape> {
        text.parse()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_what_is_unsafe_or_ambiguous_is_escaped() {
        let name = Name(["é €\\x41\n\u{1b}\u{9b}\u{202e}".as_bytes(), b"\xff"].concat());
        assert_eq!(name.to_string(), r"é €\\x41\x0a\x1b\xc2\x9b\xe2\x80\xae\xff");
    }

    #[test]
    fn a_stray_backslash_is_refused() {
        for text in [r"a\", r"a\b", r"\x4", r"\x+4", r"\xzz", r"\x00", r"\x4é"] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_name_is_shown_safely_and_read_back(
            bytes in prop::collection::vec(prop_oneof![1..=u8::MAX, prop::sample::select(b"\\x41\xc2\xe2\x80\xae".to_vec())], 0..40),
        ) {
            let text = Name(bytes.clone()).to_string();
            prop_assert!(!text.contains(steers_display));
            prop_assert_eq!(text.parse::<Name>().unwrap().0, bytes);
        }
    }
}
