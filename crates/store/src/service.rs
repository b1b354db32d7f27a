//! Services, as the records of sandboxes, snapshots and commands hold them.

use serde::{Deserialize, Serialize};

use crate::Sealed;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceRecord {
    #[serde(flatten)]
    pub version: ServiceVersion,
    pub port: Option<u16>,
    /// Its whole specification, sealed to the project's id.
    pub spec: Sealed,
}

/// Tells a service from another, and from one that has taken its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceVersion {
    pub name: String,
    pub fingerprint: String,
}
