//! `~` and `~USER` at the start of a path in a sandbox. Vercel's routes would take them for names.

use anyhow::{Context, anyhow};
use forkyard_wire::{Listing, Name};

use crate::client::Client;
use crate::target::SandboxOrSnapshot;
use crate::unix_path::UnixPath;

/// A listing tells which directory it is of.
pub async fn expand(
    client: &Client,
    subject: &SandboxOrSnapshot,
    path: &UnixPath,
) -> anyhow::Result<UnixPath> {
    let bytes = path.as_bytes();
    if !bytes.starts_with(b"~") {
        return Ok(path.clone());
    }
    let (first, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b'/').unwrap_or(bytes.len()));
    let first = Name(first.to_vec()).to_string();
    let listing = client.send::<Listing>(subject.request(client, "files", &first)).await;
    let listing = listing
        .with_context(|| format!("could not find the home directory {first}; for a name, write ./{first}"))?;
    let Name(home) =
        listing.path.parse().map_err(|error| anyhow!("the server named no home directory: {error}"))?;
    Ok(UnixPath::new([&home, rest].concat()))
}
