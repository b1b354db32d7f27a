//! Copying out of a sandbox or a snapshot, with root's rights there.

use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, ensure};
use flate2::bufread::GzDecoder;
use forkyard_wire::CommandReply;
use serde_json::json;
use tokio::io::{AsyncWriteExt, DuplexStream};

use super::pipe::{CHUNK_BYTES, pipe};
use super::unpack::unpack;
use super::{CopyStats, place};
use crate::client::Client;
use crate::handle::SandboxHandle;
use crate::output::{self, OutputChunk};
use crate::reporter::is_broken_pipe;
use crate::signals::Signals;
use crate::target::SandboxOrSnapshot;
use crate::unix_path::UnixPath;

/// This much of what the guest's `tar` complains of is shown.
const MAX_STDERR_BYTES: usize = 4096;

pub async fn copy(
    client: &Client,
    subject: &SandboxOrSnapshot,
    source: &UnixPath,
    destination: &Path,
    into_folder: bool,
    stats: CopyStats,
) -> anyhow::Result<CopyStats> {
    let handle = match subject {
        SandboxOrSnapshot::Sandbox(name) => Some(SandboxHandle::find(client, name).await?),
        SandboxOrSnapshot::Snapshot(_) => None,
    };
    let (folder, name) = place(source, &destination.to_owned(), into_folder || destination.is_dir());
    let source = UnixPath::new(handle.as_ref().map_or(".", |handle| &handle.session.cwd)).join(source);
    let mounts =
        handle.iter().flat_map(|handle| handle.sandbox.mounts.clone().unwrap_or_default().into_keys());
    let (above, others): (Vec<_>, Vec<_>) =
        mounts.map(UnixPath::new).partition(|mount| source.starts_with(mount));

    let mut signals = Signals::catch()?;
    let (writer, reader) = pipe();
    let unpacking = tokio::task::spawn_blocking(move || {
        let archive = GzDecoder::new(BufReader::with_capacity(CHUNK_BYTES, reader));
        unpack(stats.bar.wrap_read(archive), &folder, &name, stats)
    });
    let fetch = async {
        match handle {
            Some(handle) if !above.is_empty() => from_drive(handle, &source, writer).await,
            _ => from_disk(client, subject, &source, writer).await,
        }
    };
    let fetched = tokio::select! {
        fetched = fetch => fetched,
        // The thread is still waited for, which removes the file that it was writing.
        _ = signals.next() => Err(anyhow::anyhow!("interrupted")),
    };
    let mut stats = match (fetched, unpacking.await?) {
        // A failure on one side causes one on the other.
        (Err(error), Err(cause)) if is_broken_pipe(&error) => Err(cause),
        (Err(cause), _) => Err(cause),
        (Ok(()), unpacked) => unpacked,
    }?;
    for mount in others.iter().filter(|mount| mount.starts_with(&source)) {
        stats.skip(mount, "it is a drive, which is copied by naming it");
    }
    Ok(stats)
}

/// Reads the disk at one instant, and leaves a stopped sandbox stopped.
async fn from_disk(
    client: &Client,
    subject: &SandboxOrSnapshot,
    path: &UnixPath,
    mut writer: DuplexStream,
) -> anyhow::Result<()> {
    let mut response = client.open_with_retry(subject.request(client, "archive", &path.to_string())).await?;
    while let Some(chunk) =
        response.chunk().await.context("the download broke off; the server's log says why")?
    {
        writer.write_all(&chunk).await?;
    }
    Ok(())
}

/// A drive is no part of the disk, and only the running guest sees it.
async fn from_drive(
    mut handle: SandboxHandle<'_>,
    path: &UnixPath,
    mut writer: DuplexStream,
) -> anyhow::Result<()> {
    let (cwd, member) = path.split_last().unwrap_or_else(|| (path.clone(), UnixPath::new(".")));
    let (cwd, member) = cwd.to_str().zip(member.to_str()).context("a path on a drive must be UTF-8")?;
    let request = json!({ "command": "tar", "args": ["-czf", "-", "--", member], "cwd": cwd, "sudo": true });
    let reply: CommandReply = handle.call(&["cmd"], &request).await?;
    let mut stderr = Vec::new();
    let take = async |chunk| {
        match chunk {
            OutputChunk::Stdout(bytes) => writer.write_all(&bytes).await?,
            OutputChunk::Stderr(bytes) => stderr.extend(bytes.iter().take(MAX_STDERR_BYTES - stderr.len())),
        }
        Ok(())
    };
    let ended = output::read(handle.client, &reply.command, true, take).await?;
    ensure!(
        ended.exit_code == Some(0),
        "tar failed in the sandbox: {}",
        String::from_utf8_lossy(&stderr).trim()
    );
    ensure!(
        ended.output_truncated != Some(true),
        "a copy from a drive counts towards the session's output limit, which is reached"
    );
    Ok(())
}
