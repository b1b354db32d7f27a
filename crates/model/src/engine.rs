//! Engines: the boundaries that a sandbox can run behind.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// From the weakest boundary to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    #[default]
    Container,
    Gvisor,
    Microvm,
}

impl Engine {
    pub const ALL: [Self; 3] = [Self::Container, Self::Gvisor, Self::Microvm];
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
