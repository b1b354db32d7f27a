//! Host names, and the patterns that match them. Both can only be made by parsing, so matching never
//! meets a capital letter or a final dot.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
const WILDCARD: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(String);

impl HostName {
    /// Gives `None` for an address, and for a name with anything but letters, digits, `-` and `_`.
    pub fn parse(text: &str) -> Option<Self> {
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_valid = name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && !is_address(name);
        is_valid.then(|| Self(name.to_ascii_lowercase()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A name in which labels can be `*`. A first `*` stands for one or more labels, any other for one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern(String);

impl Pattern {
    pub fn matches(&self, name: &HostName) -> bool {
        let mut labels = name.0.rsplit('.');
        let fits = |wanted| labels.next().is_some_and(|label| wanted == WILDCARD || wanted == label);
        self.0.rsplit('.').all(fits) && (labels.next().is_none() || self.0.starts_with(WILDCARD))
    }

    /// `*` alone, which also passes traffic that has no name.
    pub fn is_everything(&self) -> bool {
        self.0 == WILDCARD
    }

    /// Sorts an exact name first, and then longer patterns before shorter ones.
    pub fn precedence(&self) -> impl Ord + use<> {
        let wildcards = self.0.matches(WILDCARD).count();
        (wildcards > 0, Reverse(self.0.split('.').count()), wildcards)
    }
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let text = text.strip_suffix('.').unwrap_or(text);
        if text.len() > MAX_NAME_BYTES {
            return Err("it is longer than 253 bytes");
        }
        if text.contains([':', '/']) || is_address(text) {
            return Err("write a name alone, with no scheme, port or path; addresses go in subnets");
        }
        let labels = text.split('.').map(|label| match label {
            WILDCARD => Ok(label.to_owned()),
            _ if label.contains(WILDCARD) => Err("a wildcard must be a whole label, as in *.example.com"),
            _ => to_ascii(label)
                .filter(|label| is_label(label))
                .ok_or("each label needs 1 to 63 letters, digits, hyphens or underscores"),
        });
        Ok(Self(labels.collect::<Result<Vec<_>, _>>()?.join(".")))
    }
}

/// An international label becomes the Punycode that clients send.
fn to_ascii(label: &str) -> Option<String> {
    if label.is_ascii() {
        return Some(label.to_ascii_lowercase());
    }
    url::Host::parse(label).ok().map(|host| host.to_string())
}

fn is_label(label: &str) -> bool {
    (1..=MAX_LABEL_BYTES).contains(&label.len())
        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// No top-level domain is a number, and resolvers read one in hexadecimal too.
fn is_address(name: &str) -> bool {
    match name.rsplit('.').next().unwrap_or_default().as_bytes() {
        [b'0', b'x' | b'X', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        digits => !digits.is_empty() && digits.iter().all(u8::is_ascii_digit),
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, name: &str) -> bool {
        pattern.parse::<Pattern>().unwrap().matches(&HostName::parse(name).unwrap())
    }

    #[test]
    fn a_first_wildcard_takes_one_or_more_labels_and_any_other_exactly_one() {
        for (pattern, yes, no) in [
            ("a.test", "a.test", ["b.a.test", "aa.test", "a.test.b"]),
            ("*.a.test", "c.b.a.test", ["a.test", "ba.test", "b.a.test.c"]),
            ("a.*.test", "a.b.test", ["a.test", "a.b.c.test", "c.a.b.test"]),
        ] {
            assert!(matches(pattern, yes), "{pattern} {yes}");
            assert_eq!(no.map(|name| matches(pattern, name)), [false; 3], "{pattern}");
        }
    }

    #[test]
    fn a_pattern_is_read_as_people_type_it() {
        assert!(matches(" API.Example.Test.\n", "api.example.TEST."));
        assert!(matches("*.Bücher.test", "www.xn--bcher-kva.test"));
    }

    #[test]
    fn what_is_not_a_name_is_refused() {
        for text in [
            "",
            ".",
            "a..test",
            "api*.test",
            "https://a.test",
            "a.test:443",
            "192.0.2.1",
            "0xC0000201",
            "a b.test",
        ] {
            assert!(text.parse::<Pattern>().is_err(), "{text:?}");
            assert_eq!(HostName::parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn exact_names_come_first_and_then_longer_wildcards() {
        let sorted = ["a.b.test", "a.*.test", "*.*.test", "*.test", "*"].map(|text| text.parse().unwrap());
        assert!(sorted.is_sorted_by(|one: &Pattern, other| one.precedence() < other.precedence()));
    }
}
