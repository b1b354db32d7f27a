//! `forkyard diff`, `forkyard files` and `forkyard export`.

mod save;
mod text;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{Diff, Listing, SnapshotId};
use reqwest::{Method, RequestBuilder};
use serde_json::json;

use crate::client::Client;
use crate::os::files::local_path;
use crate::reporter::{Reporter, is_broken_pipe, notice};
use crate::target::SandboxOrSnapshot;
use crate::unix_path::UnixPath;

#[derive(Debug, Subcommand)]
pub enum InspectCommand {
    /// Show how the files of two sandboxes or snapshots differ, or those of one and its image
    Diff {
        /// A sandbox's name or a snapshot's id
        #[arg(value_name = "A")]
        first: SandboxOrSnapshot,
        /// What A is compared to; without it, A's image is compared to A
        #[arg(value_name = "B")]
        second: Option<SandboxOrSnapshot>,
        /// List the changed paths without patches
        #[arg(long)]
        stat: bool,
        /// Compare only this path and what is beneath it
        #[arg(long)]
        path: Option<String>,
    },
    /// List, read and download the files of a sandbox or snapshot, without resuming or altering it
    #[command(subcommand)]
    Files(FilesCommand),
    /// Save a snapshot as an OCI archive, for `podman run` or `forkyard image import`
    Export { snapshot: SnapshotId, file: PathBuf },
}

#[derive(Debug, Subcommand)]
pub enum FilesCommand {
    /// List a directory
    #[command(visible_alias = "list")]
    Ls {
        /// A sandbox's name or a snapshot's id
        subject: SandboxOrSnapshot,
        /// Absolute, or relative to the sandbox's directory
        #[arg(default_value = ".")]
        path: String,
    },
    /// Print a file
    Cat { subject: SandboxOrSnapshot, path: String },
    /// Save a directory or a file as a gzipped tar
    Download {
        subject: SandboxOrSnapshot,
        path: String,
        /// Where to save it [default: the path's last name with .tar.gz, unless that exists]
        file: Option<PathBuf>,
    },
}

impl InspectCommand {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        let outcome = match self {
            Self::Diff { first, second, stat, path } => {
                let (from, to) =
                    second.map_or((None, first.reference()), |to| (Some(first.reference()), to.reference()));
                let query =
                    [("from", from), ("to", Some(to)), ("patch", Some((!stat).to_string())), ("path", path)];
                let request = client.extension(Method::GET, &["diff"]).query(&query);
                let diff: Diff = client.send(request).await?;
                warn_if(diff.truncated, "some changes are left out; narrow the diff with --path");
                reporter.result(&diff, text::diff(&diff.changes, io::stdout().is_terminal()))
            }
            Self::Files(files) => files.run(&client, reporter).await,
            Self::Export { snapshot, file } => {
                let route = ["forkyard", "v1", "snapshots", snapshot.as_ref(), "export"];
                download(&client, client.request(Method::GET, &route), &file, reporter).await
            }
        };
        outcome.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })
    }
}

impl FilesCommand {
    async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        match self {
            Self::Ls { subject, path } => {
                let listing: Listing = client.send(subject.request(client, "files", &path)).await?;
                warn_if(listing.truncated, "some entries are left out");
                reporter.result(&listing, text::listing(&listing.entries))
            }
            Self::Cat { subject, path } => {
                save::print(client.open(subject.request(client, "file", &path)).await?, reporter).await
            }
            Self::Download { subject, path, file } => {
                let file = file.map_or_else(|| unused_name_for(&path), Ok)?;
                download(client, subject.request(client, "archive", &path), &file, reporter).await
            }
        }
    }
}

fn unused_name_for(path: &str) -> anyhow::Result<PathBuf> {
    let name = UnixPath::new(path).split_last().and_then(|(_, name)| local_path(&name));
    let file = name.unwrap_or_else(|| "files".into()).with_added_extension("tar.gz");
    anyhow::ensure!(!file.exists(), "{} exists; to replace it, give it as the last argument", file.display());
    Ok(file)
}

async fn download(
    client: &Client,
    request: RequestBuilder,
    file: &Path,
    reporter: Reporter,
) -> anyhow::Result<()> {
    let size = save::to_file(client.open(request), file).await?;
    let file = file.to_string_lossy();
    reporter
        .result(&json!({ "file": file, "size": size }), format_args!("Saved {file} ({}).", ByteSize(size)))
}

fn warn_if(truncated: bool, warning: &str) {
    if truncated {
        notice("warning", warning);
    }
}
