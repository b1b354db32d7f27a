//! Copying into a sandbox, with the rights of its default user.

use std::io::BufWriter;
use std::path::Path;

use anyhow::Context;
use forkyard_wire::{Code, Empty};
use reqwest::Body;
use reqwest::header::CONTENT_TYPE;
use serde_json::json;
use tokio_util::io::ReaderStream;

use super::pack::pack;
use super::pipe::{CHUNK_BYTES, pipe};
use super::{CopyStats, place};
use crate::client::code_of;
use crate::handle::SandboxHandle;
use crate::reporter::is_broken_pipe;
use crate::unix_path::UnixPath;

pub async fn copy(
    handle: &mut SandboxHandle<'_>,
    source: &Path,
    destination: &UnixPath,
    into_folder: bool,
    stats: CopyStats,
) -> anyhow::Result<CopyStats> {
    // A mistyped source should not resume the sandbox.
    source.metadata()?;
    let destination = UnixPath::new(&handle.session.cwd).join(destination);
    let is_folder = handle.resuming(async |handle| is_folder(handle, &destination).await).await?;
    let source = source.to_owned();
    let (folder, name) = place(&source, &destination, into_folder || is_folder);

    let (reader, writer) = pipe();
    let packing = tokio::task::spawn_blocking(move || {
        pack(&source, &name, BufWriter::with_capacity(CHUNK_BYTES, writer), stats)
    });
    let archive = ReaderStream::with_capacity(reader, CHUNK_BYTES);
    // The slash keeps a space at the end from being trimmed off the header.
    let request = handle.post(&["fs", "write"]).header("x-cwd", format!("{}/", text(&folder)?).as_bytes());
    let request = request.header(CONTENT_TYPE, "application/gzip").body(Body::wrap_stream(archive));
    let sent = handle.client.send::<Empty>(request).await;
    match (packing.await?, sent) {
        // A failure on one side causes one on the other.
        (Err(error), Err(cause)) if is_broken_pipe(&error) => Err(cause),
        (Err(cause), _) | (_, Err(cause)) => Err(cause),
        (Ok(stats), Ok(_)) => Ok(stats),
    }
}

/// No route tells what a path is, but reading one says so if it is a folder.
async fn is_folder(handle: &SandboxHandle<'_>, path: &UnixPath) -> anyhow::Result<bool> {
    let request = handle.post(&["fs", "read"]).json(&json!({ "path": text(path)? }));
    match handle.client.open_with_retry(request).await {
        Ok(_) => Ok(false),
        Err(error) => match code_of(&error) {
            Some(Code::NotFound | Code::FileError) => Ok(error.to_string().ends_with("Is a directory")),
            _ => Err(error),
        },
    }
}

fn text(path: &UnixPath) -> anyhow::Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.context("the destination must be UTF-8, without control characters")
}
