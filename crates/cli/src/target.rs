//! An argument that names either a sandbox or a snapshot.

use std::str::FromStr;

use forkyard_wire::{SnapshotId, check_name};
use reqwest::{Method, RequestBuilder};

use crate::client::Client;

#[derive(Clone, Debug)]
pub enum SandboxOrSnapshot {
    Sandbox(String),
    Snapshot(SnapshotId),
}

impl FromStr for SandboxOrSnapshot {
    type Err = anyhow::Error;

    /// The prefix is needed only for a sandbox whose name is shaped like a snapshot's id.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        let sandbox = |name: &str| check_name("name", name).map(|()| Self::Sandbox(name.to_owned()));
        Ok(match text.split_once(':') {
            Some(("sandbox", name)) => sandbox(name)?,
            Some(("snapshot", id)) => Self::Snapshot(id.parse()?),
            _ => text.parse().map(Self::Snapshot).or_else(|_| sandbox(text))?,
        })
    }
}

impl std::fmt::Display for SandboxOrSnapshot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.route()[1])
    }
}

impl SandboxOrSnapshot {
    pub fn reference(&self) -> String {
        match self {
            Self::Sandbox(name) => format!("sandbox:{name}"),
            Self::Snapshot(id) => format!("snapshot:{id}"),
        }
    }

    /// Its two segments in a route.
    pub fn route(&self) -> [&str; 2] {
        match self {
            Self::Sandbox(name) => ["sandboxes", name],
            Self::Snapshot(id) => ["snapshots", id.as_ref()],
        }
    }

    pub fn request(&self, client: &Client, route: &str, path: &str) -> RequestBuilder {
        let [kind, id] = self.route();
        client.extension(Method::GET, &[kind, id, route]).query(&[("path", path)])
    }
}
