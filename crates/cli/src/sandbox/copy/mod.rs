//! `forkyard cp`. Both ways a copy is a gzipped tar that streams through a pipe, with a thread that packs
//! or unpacks it on this side.

mod download;
mod pack;
mod pipe;
mod unpack;
mod upload;

use std::path::{Component, Path, PathBuf, is_separator};

use anyhow::{Context, bail};
use bytesize::ByteSize;
use clap::Args;
use indicatif::ProgressBar;
use serde::Serialize;

use super::home;
use crate::client::Client;
use crate::handle::SandboxHandle;
use crate::reporter::{Reporter, notice, progress};
use crate::target::SandboxOrSnapshot;
use crate::unix_path::UnixPath;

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
        let into_folder =
            self.sources.len() > 1 || UnixPath::from_local(&self.destination).as_bytes().ends_with(b"/");
        let bar = progress("Copying {binary_bytes} ({binary_bytes_per_sec})");
        let mut stats = CopyStats { files: 0, bytes: 0, skipped: 0, bar };
        for source in &self.sources {
            let copied = match (remote(source)?, remote(&self.destination)?) {
                (None, Some((SandboxOrSnapshot::Sandbox(name), path))) => {
                    let mut handle = SandboxHandle::find(client, &name).await?;
                    let path = home::expand(client, &SandboxOrSnapshot::Sandbox(name), &path).await?;
                    upload::copy(&mut handle, source, &path, into_folder, stats).await
                }
                (Some((subject, path)), None) => {
                    let path = home::expand(client, &subject, &path).await?;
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

    fn skip(&mut self, path: &UnixPath, reason: &str) {
        self.skipped += 1;
        self.bar.suspend(|| notice("warning", format_args!("skipped {path}: {reason}")));
    }
}

/// The parts of `NAME:PATH`, or nothing for a path here. As for `scp`, a separator before the colon makes it
/// one, and so does a drive's letter on Windows.
fn remote(argument: &Path) -> anyhow::Result<Option<(SandboxOrSnapshot, UnixPath)>> {
    if let Some(Component::Prefix(_)) = argument.components().next() {
        return Ok(None);
    }
    let bytes = argument.as_os_str().as_encoded_bytes();
    let end = bytes.iter().position(|&byte| byte == b':' || is_separator(byte.into()));
    let Some((name, [b':', path @ ..])) = end.map(|end| bytes.split_at(end)) else { return Ok(None) };
    let name = String::from_utf8_lossy(name);
    let subject = name.parse().with_context(|| format!("for a file here, write ./{}", argument.display()))?;
    Ok(Some((subject, UnixPath::new(path))))
}

/// A path on either side of a copy.
trait CopyPath: Clone {
    /// The folder that it is in and its name there, or nothing if it stands for its contents, as `.` and
    /// `DIR/.` do.
    fn own_name(&self) -> Option<(Self, UnixPath)>;
}

impl CopyPath for UnixPath {
    fn own_name(&self) -> Option<(Self, UnixPath)> {
        self.split_last().filter(|_| !ends_in_dot(self))
    }
}

impl CopyPath for PathBuf {
    fn own_name(&self) -> Option<(Self, UnixPath)> {
        let (folder, name) = self.parent().zip(self.file_name())?;
        let is_named = !ends_in_dot(&UnixPath::from_local(self));
        is_named.then(|| (folder.to_owned(), UnixPath::from_local(name.as_ref())))
    }
}

fn ends_in_dot(path: &UnixPath) -> bool {
    path.as_bytes().rsplit(|byte| *byte == b'/').find(|part| !part.is_empty()) == Some(b".")
}

/// Where a source goes, by the rules of `cp -r`: a folder, and a name in it unless the source's contents
/// go straight there.
fn place<D: CopyPath>(source: &impl CopyPath, destination: &D, is_folder: bool) -> (D, UnixPath) {
    match (source.own_name(), destination.own_name()) {
        (Some(_), Some(renamed)) if !is_folder => renamed,
        (own, _) => (destination.clone(), own.map(|(_, name)| name).unwrap_or_default()),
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
            let download = place(&UnixPath::new(source), &PathBuf::from(destination), is_folder);
            assert_eq!(download, (folder.into(), UnixPath::new(name)), "{source} to {destination}");
            let upload = place(&PathBuf::from(source), &UnixPath::new(destination), is_folder);
            assert_eq!(upload, (UnixPath::new(folder), UnixPath::new(name)), "{source} to {destination}");
        }
    }

    #[test]
    fn a_drive_or_a_backslash_makes_a_path_local_only_on_windows() {
        let is_local = |argument: &str| matches!(remote(argument.as_ref()), Ok(None));
        assert!(is_local("./a:b") && is_local("file") && !is_local("box:/tmp"));
        for argument in [r"C:\Users", "c:/Users", r".\a:b"] {
            assert_eq!(is_local(argument), cfg!(windows), "{argument}");
        }
    }
}
