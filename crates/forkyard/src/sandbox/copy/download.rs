//! Copying out of a sandbox or a snapshot, with root's rights there.

use std::io::{self, BufReader};
use std::path::Path;

use anyhow::{Context, ensure};
use flate2::bufread::GzDecoder;
use forkyard_wire::CommandReply;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;

use super::unpack::unpack;
use super::{CHUNK_BYTES, Tally, escaped, place};
use crate::client::Client;
use crate::inspect::Subject;
use crate::report::reader_left;
use crate::sandbox::machine::Machine;
use crate::sandbox::output::{self, Piece};
use crate::sandbox::signals::Signals;

/// This much of what the guest's `tar` complains of is shown.
const MAX_COMPLAINT_BYTES: usize = 4096;

pub async fn copy(
    client: &Client,
    subject: &Subject,
    source: &Path,
    destination: &Path,
    into_folder: bool,
    tally: Tally,
) -> anyhow::Result<Tally> {
    let machine = match subject {
        Subject::Sandbox(name) => Some(Machine::find(client, name).await?),
        Subject::Snapshot(_) => None,
    };
    let (folder, name) = place(source, destination, into_folder || destination.is_dir());
    let source = Path::new(machine.as_ref().map_or(".", |machine| &machine.session.cwd)).join(source);
    let mounts =
        machine.iter().flat_map(|machine| machine.sandbox.mounts.clone().unwrap_or_default().into_keys());
    let (above, others): (Vec<_>, Vec<_>) = mounts.partition(|mount| source.starts_with(mount));

    let mut signals = Signals::catch()?;
    let (reader, writer) = io::pipe()?;
    let writer = Sender::from_owned_fd(writer.into())?;
    let unpacking = tokio::task::spawn_blocking(move || {
        let archive = GzDecoder::new(BufReader::with_capacity(CHUNK_BYTES, reader));
        unpack(tally.bar.wrap_read(archive), &folder, &name, tally)
    });
    let fetch = async {
        match machine {
            Some(machine) if !above.is_empty() => from_drive(machine, &source, writer).await,
            _ => from_disk(client, subject, &source, writer).await,
        }
    };
    let fetched = tokio::select! {
        fetched = fetch => fetched,
        // The thread is still waited for, which removes the file that it was writing.
        _ = signals.next() => Err(anyhow::anyhow!("interrupted")),
    };
    let mut tally = match (fetched, unpacking.await?) {
        // A failure on one side causes one on the other.
        (Err(error), Err(cause)) if reader_left(&error) => Err(cause),
        (Err(cause), _) => Err(cause),
        (Ok(()), unpacked) => unpacked,
    }?;
    for mount in others.iter().map(Path::new).filter(|mount| mount.starts_with(&source)) {
        tally.skip(mount, "it is a drive, which is copied by naming it");
    }
    Ok(tally)
}

/// Reads the disk at one instant, and leaves a stopped sandbox stopped.
async fn from_disk(client: &Client, subject: &Subject, path: &Path, mut pipe: Sender) -> anyhow::Result<()> {
    let mut response =
        client.open_patiently(subject.request(client, "archive", &escaped(path).to_string())).await?;
    while let Some(chunk) =
        response.chunk().await.context("the download broke off; the server's log says why")?
    {
        pipe.write_all(&chunk).await?;
    }
    Ok(())
}

/// A drive is no part of the disk, and only the running guest sees it.
async fn from_drive(mut machine: Machine<'_>, path: &Path, mut pipe: Sender) -> anyhow::Result<()> {
    let (cwd, member) = path.parent().zip(path.file_name()).unwrap_or((path, ".".as_ref()));
    let (cwd, member) = cwd.to_str().zip(member.to_str()).context("a path on a drive must be UTF-8")?;
    let request = json!({ "command": "tar", "args": ["-czf", "-", "--", member], "cwd": cwd, "sudo": true });
    let reply: CommandReply = machine.call(&["cmd"], &request).await?;
    let mut complaint = Vec::new();
    let take = async |piece| {
        match piece {
            Piece::Stdout(bytes) => pipe.write_all(&bytes).await?,
            Piece::Stderr(bytes) => {
                complaint.extend(bytes.iter().take(MAX_COMPLAINT_BYTES - complaint.len()))
            }
        }
        Ok(())
    };
    let ended = output::read(machine.client, &reply.command, true, take).await?;
    ensure!(
        ended.exit_code == Some(0),
        "tar failed in the sandbox: {}",
        String::from_utf8_lossy(&complaint).trim()
    );
    ensure!(
        ended.output_truncated != Some(true),
        "a copy from a drive counts towards the session's output limit, which is reached"
    );
    Ok(())
}
