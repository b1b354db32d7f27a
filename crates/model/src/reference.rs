//! Where in a registry an image is: `HOST[:PORT]/REPOSITORY[:TAG][@DIGEST]`.

use std::fmt;

use url::Url;

use crate::check::require;
use crate::{ApiError, check_image_name};

pub const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_ALIASES: [&str; 2] = ["index.docker.io", "registry-1.docker.io"];
const DEFAULT_TAG: &str = "latest";
const MAX_TAG_BYTES: usize = 128;

/// It can only be built by parsing, so each part is safe in a URL, and one image has one spelling.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    registry: String,
    repository: String,
    version: String,
}

impl Reference {
    /// Reads a reference as Docker does: one that names no registry is Docker Hub's, and a digest
    /// outranks a tag.
    pub fn parse(field: &str, text: &str) -> Result<Self, ApiError> {
        check_image_name(field, text)?;
        require(!text.contains("://"), field, "leave out the scheme, as in `registry.example/app:1`")?;
        let (registry, rest) = match text.split_once('/') {
            Some((host, rest)) if Self::names_a_registry(text) => (registry_name(field, host)?, rest),
            _ => (DOCKER_HUB.to_owned(), text),
        };
        let (rest, digest) = rest.split_once('@').map_or((rest, None), |(rest, digest)| (rest, Some(digest)));
        let (path, tag) = rest.split_once(':').unwrap_or((rest, DEFAULT_TAG));
        require(
            path.split('/').all(is_path_segment),
            field,
            "a repository is lower-case letters and digits, joined by `/`, `.`, `_` or `-`",
        )?;
        require(
            is_tag(tag),
            field,
            format_args!("a tag is 1 to {MAX_TAG_BYTES} letters, digits, `_`, `.` and `-`"),
        )?;
        let digest = digest.map(str::to_ascii_lowercase);
        require(
            digest.as_deref().is_none_or(is_digest),
            field,
            "a digest is `sha256:` and 64 hexadecimal digits",
        )?;
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let version = digest.unwrap_or_else(|| tag.to_owned());
        Ok(Self { registry, repository: format!("{library}{path}"), version })
    }

    /// Whether the text begins with a registry's host, which a dot, a port or `localhost` gives away.
    pub fn names_a_registry(text: &str) -> bool {
        text.split_once('/')
            .is_some_and(|(first, _)| first.contains(['.', ':']) || first.eq_ignore_ascii_case("localhost"))
    }

    pub fn registry(&self) -> &str {
        &self.registry
    }

    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// The digest, or else the tag.
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn digest(&self) -> Option<&str> {
        Some(self.version()).filter(|version| is_digest(version))
    }
}

/// As in every image's name, the tag `latest` is left out.
impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.registry, self.repository)?;
        match self.version() {
            DEFAULT_TAG => Ok(()),
            digest if is_digest(digest) => write!(formatter, "@{digest}"),
            tag => write!(formatter, ":{tag}"),
        }
    }
}

/// A registry's `HOST[:PORT]` as it is stored. It may be given as a URL, as Docker's configuration has it.
pub fn registry_name(field: &str, text: &str) -> Result<String, ApiError> {
    let text = text.trim();
    let url = Url::parse(&format!("https://{}", text.split_once("://").map_or(text, |(_, rest)| rest))).ok();
    let name = url.as_ref().map(Url::authority).filter(|name| !name.contains('@'));
    let name = name.filter(|name| check_image_name(field, name).is_ok());
    let name = name.ok_or_else(|| ApiError::invalid(field, "write a registry as `HOST` or `HOST:PORT`"))?;
    Ok(if DOCKER_HUB_ALIASES.contains(&name) { DOCKER_HUB } else { name }.to_owned())
}

pub fn is_digest(text: &str) -> bool {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    text.strip_prefix("sha256:").is_some_and(|hash| hash.len() == 64 && hash.bytes().all(is_digit))
}

fn is_path_segment(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|letter| is_plain(letter) || "._-".contains(letter))
}

fn is_tag(text: &str) -> bool {
    (1..=MAX_TAG_BYTES).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelling(text: &str) -> String {
        Reference::parse("image", text).map_or_else(|error| error.message, |parsed| parsed.to_string())
    }

    #[test]
    fn one_image_has_one_spelling() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        let pinned = format!("registry.example/app@{digest}");
        for (text, spelt) in [
            ("node", "docker.io/library/node"),
            ("node:3.1", "docker.io/library/node:3.1"),
            ("team/app:latest", "docker.io/team/app"),
            ("Index.Docker.IO/node:RC", "docker.io/library/node:RC"),
            ("registry.example:443/app", "registry.example/app"),
            ("localhost:5000/a/b/c:1", "localhost:5000/a/b/c:1"),
            (&format!("registry.example/app:1@{}", digest.to_uppercase()), &pinned),
        ] {
            assert_eq!([spelling(text), spelling(spelt)], [spelt, spelt]);
        }
    }

    #[test]
    fn what_would_change_a_urls_meaning_is_refused() {
        for (text, words) in [
            ("https://registry.example/app", "scheme"),
            ("user:secret@registry.example/app", "HOST:PORT"),
            ("registry.example:70000/app", "HOST:PORT"),
            ("registry.example/a/../b", "repository"),
            ("registry.example//app", "repository"),
            ("registry.example/App", "lower-case"),
            ("registry.example/app:..", "tag"),
            ("registry.example/app:1/../../x", "tag"),
            ("registry.example/app@sha256:abc", "digest"),
        ] {
            assert!(spelling(text).contains(words), "{text}: {}", spelling(text));
        }
    }

    #[test]
    fn a_registry_may_be_given_as_dockers_configuration_has_it() {
        assert_eq!(registry_name("registry", "https://index.docker.io/v1/").unwrap(), DOCKER_HUB);
        assert_eq!(registry_name("registry", " http://Host:5000\n").unwrap(), "host:5000");
    }
}
