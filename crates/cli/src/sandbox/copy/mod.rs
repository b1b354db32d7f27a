//! `forkyard cp`. Both ways a copy is a gzipped tar that streams through a pipe, with a thread that packs
//! or unpacks it on this side.

mod download;
mod pack;
mod unpack;
mod upload;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use bytesize::ByteSize;
use clap::Args;
use forkyard_wire::Name;
use indicatif::ProgressBar;
use serde::Serialize;

use super::home;
use crate::client::Client;
use crate::handle::SandboxHandle;
use crate::reporter::{Reporter, notice, progress};
use crate::target::SandboxOrSnapshot;

/// What a pipe holds.
const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Debug, Args)]
pub struct CpArgs {
    /// Files or folders: PATH here, or NAME:PATH in a sandbox. DIR/. stands for what is in DIR
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<PathBuf>,
    /// Their new name, or a folder to put them in: one that exists, or a path that ends in /
    destination: PathBuf,
}

/// What a copy has come to so far.
#[derive(Serialize)]
struct CopyStats {
    files: u64,
    bytes: u64,
    skipped: u64,
    #[serde(skip)]
    bar: ProgressBar,
}

impl CpArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        let into_folder = self.sources.len() > 1 || self.destination.as_os_str().as_bytes().ends_with(b"/");
        let bar = progress("Copying {binary_bytes} ({binary_bytes_per_sec})");
        let mut stats = CopyStats { files: 0, bytes: 0, skipped: 0, bar };
        for source in &self.sources {
            let copied = match (remote(source)?, remote(&self.destination)?) {
                (None, Some((SandboxOrSnapshot::Sandbox(name), path))) => {
                    let mut handle = SandboxHandle::find(client, &name).await?;
                    let path = home::expand(client, &SandboxOrSnapshot::Sandbox(name), path).await?;
                    upload::copy(&mut handle, source, &path, into_folder, stats).await
                }
                (Some((subject, path)), None) => {
                    let path = home::expand(client, &subject, path).await?;
                    download::copy(client, &subject, &path, &self.destination, into_folder, stats).await
                }
                (None, Some((SandboxOrSnapshot::Snapshot(_), _))) => {
                    bail!("a snapshot cannot be changed; `forkyard create --snapshot` makes a sandbox of it")
                }
                _ => {
                    bail!("one side must be NAME:PATH in a sandbox and the other a path here, such as ./a:b")
                }
            };
            stats = copied.with_context(|| format!("could not copy {}", source.display()))?;
        }
        stats.bar.finish_and_clear();
        let files = if stats.files == 1 { "file" } else { "files" };
        reporter.result(&stats, format_args!("Copied {} {files} ({}).", stats.files, ByteSize(stats.bytes)))
    }
}

impl CopyStats {
    fn count(&mut self, bytes: u64) {
        self.files += 1;
        self.bytes += bytes;
    }

    fn skip(&mut self, path: &Path, reason: &str) {
        self.skipped += 1;
        self.bar.suspend(|| notice("warning", format_args!("skipped {}: {reason}", escaped(path))));
    }
}

fn escaped(path: &Path) -> Name {
    Name(path.as_os_str().as_bytes().to_vec())
}

/// The parts of `NAME:PATH`, or nothing for a path here. As for `scp`, a slash before the colon makes it one.
fn remote(argument: &Path) -> anyhow::Result<Option<(SandboxOrSnapshot, &Path)>> {
    let bytes = argument.as_os_str().as_bytes();
    let end = bytes.iter().position(|byte| b":/".contains(byte));
    let Some((name, [b':', path @ ..])) = end.map(|end| bytes.split_at(end)) else { return Ok(None) };
    let name = String::from_utf8_lossy(name);
    let subject = name.parse().with_context(|| format!("for a file here, write ./{}", argument.display()))?;
    Ok(Some((subject, Path::new(OsStr::from_bytes(path)))))
}

/// The name that a source has in a folder, or nothing if it stands for its contents, as `.` and `DIR/.` do.
fn own_name(source: &Path) -> Option<&OsStr> {
    let last = source.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').find(|part| !part.is_empty());
    source.file_name().filter(|_| last != Some(b"."))
}

/// Where a source goes, by the rules of `cp -r`: a folder, and a name in it unless the source's contents
/// go straight there.
fn place(source: &Path, destination: &Path, is_folder: bool) -> (PathBuf, PathBuf) {
    match (own_name(source), own_name(destination), destination.parent()) {
        (Some(_), Some(name), Some(parent)) if !is_folder => (parent.to_owned(), name.into()),
        (name, ..) => (destination.to_owned(), name.unwrap_or_default().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_goes_where_cp_would_put_it() {
        for (source, destination, is_folder, folder, name) in [
            ("a/b", "x/y", false, "x", "y"),
            ("a/b/", "x/y", true, "x/y", "b"),
            ("a/b", "y", false, "", "y"),
            ("a/b", "x/.", false, "x/.", "b"),
            ("a/./", "x/y", false, "x/y", ""),
            (".", "x", true, "x", ""),
            ("a/..", "x", true, "x", ""),
            ("", "x", false, "x", ""),
        ] {
            let placed = place(source.as_ref(), destination.as_ref(), is_folder);
            assert_eq!(placed, (folder.into(), name.into()), "{source} to {destination}");
        }
    }
}
