//! One type for each kind of id, so that one kind cannot stand in for another.

use std::fmt;
use std::str::FromStr;

use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const RANDOM_CHARACTERS: usize = 28;

#[derive(Debug, thiserror::Error)]
#[error("expected {prefix} followed by up to 64 letters and digits")]
pub struct InvalidId {
    prefix: &'static str,
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn random() -> Self {
                Self(format!("{}{}", $prefix, Alphanumeric.sample_string(&mut rand::rng(), RANDOM_CHARACTERS)))
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                check($prefix, text).map(|()| Self(text.to_owned()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                text.parse()
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }
    )*};
}

ids! {
    TeamId "team_";
    ProjectId "prj_";
    KeyId "key_";
    WebhookId "hook_";
    /// Tells a sandbox apart from a later one of the same name. Not shown in the API.
    SandboxId "box_";
    /// One boot of a sandbox.
    SessionId "sbx_";
    CommandId "cmd_";
    SnapshotId "snap_";
    ImageId "img_";
    DriveId "drv_";
    /// A member of a cluster. A machine that has lost its lease comes back under a new one.
    NodeId "node_";
    /// In each reply's `x-request-id`, and in what the request logs.
    RequestId "req_";
}

fn check(prefix: &'static str, text: &str) -> Result<(), InvalidId> {
    let rest = text.strip_prefix(prefix).unwrap_or_default();
    let valid = (1..=64).contains(&rest.len()) && rest.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if valid { Ok(()) } else { Err(InvalidId { prefix }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_id_parses_as_its_own_kind_only() {
        let id = SessionId::random();
        assert_eq!(id.as_ref().parse::<SessionId>().unwrap(), id);
        assert!(id.as_ref().parse::<SnapshotId>().is_err());
    }

    #[test]
    fn an_id_cannot_be_a_path() {
        for text in ["cmd_", "cmd_../x", "cmd_a/b", "cmd_a\0"] {
            assert!(text.parse::<CommandId>().is_err(), "{text:?}");
        }
    }
}
