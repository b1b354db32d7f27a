//! `forkyard diff`, `forkyard files` and `forkyard export`.

mod save;
mod text;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{Diff, Listing, SnapshotId, check_name};
use reqwest::{Method, RequestBuilder};
use serde_json::json;

use crate::client::Client;
use crate::report::{Report, reader_left, remark};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show how the files of two sandboxes or snapshots differ, or those of one and its image
    Diff {
        /// A sandbox's name or a snapshot's id
        #[arg(value_name = "A")]
        first: Subject,
        /// What A is compared to; without it, A's image is compared to A
        #[arg(value_name = "B")]
        second: Option<Subject>,
        /// List the changed paths without patches
        #[arg(long)]
        stat: bool,
        /// Compare only this path and what is beneath it
        #[arg(long)]
        path: Option<String>,
    },
    /// List, read and download the files of a sandbox or snapshot, without resuming or altering it
    #[command(subcommand)]
    Files(Files),
    /// Save a snapshot as an OCI archive, for `podman run` or `forkyard image import`
    Export { snapshot: SnapshotId, file: PathBuf },
}

#[derive(Debug, Subcommand)]
pub enum Files {
    /// List a directory
    #[command(visible_alias = "list")]
    Ls {
        /// A sandbox's name or a snapshot's id
        subject: Subject,
        /// Absolute, or relative to the sandbox's directory
        #[arg(default_value = ".")]
        path: String,
    },
    /// Print a file
    Cat { subject: Subject, path: String },
    /// Save a directory or a file as a gzipped tar
    Download {
        subject: Subject,
        path: String,
        /// Where to save it [default: the path's last name with .tar.gz, unless that exists]
        file: Option<PathBuf>,
    },
}

#[derive(Clone, Debug)]
pub enum Subject {
    Sandbox(String),
    Snapshot(SnapshotId),
}

impl FromStr for Subject {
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

impl std::fmt::Display for Subject {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.route()[1])
    }
}

impl Subject {
    fn reference(&self) -> String {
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
        client.request(Method::GET, &["forkyard", "v1", kind, id, route]).query(&[("path", path)])
    }
}

impl Command {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, report: Report) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        let outcome = match self {
            Self::Diff { first, second, stat, path } => {
                let (from, to) =
                    second.map_or((None, first.reference()), |to| (Some(first.reference()), to.reference()));
                let query =
                    [("from", from), ("to", Some(to)), ("patch", Some((!stat).to_string())), ("path", path)];
                let request = client.request(Method::GET, &["forkyard", "v1", "diff"]).query(&query);
                let diff: Diff = client.send(request).await?;
                warn_if(diff.truncated, "some changes are left out; narrow the diff with --path");
                report.result(&diff, text::diff(&diff.changes, io::stdout().is_terminal()))
            }
            Self::Files(files) => files.run(&client, report).await,
            Self::Export { snapshot, file } => {
                let route = ["forkyard", "v1", "snapshots", snapshot.as_ref(), "export"];
                download(&client, client.request(Method::GET, &route), &file, report).await
            }
        };
        outcome.or_else(|error| if reader_left(&error) { Ok(()) } else { Err(error) })
    }
}

impl Files {
    async fn run(self, client: &Client, report: Report) -> anyhow::Result<()> {
        match self {
            Self::Ls { subject, path } => {
                let listing: Listing = client.send(subject.request(client, "files", &path)).await?;
                warn_if(listing.truncated, "some entries are left out");
                report.result(&listing, text::listing(&listing.entries))
            }
            Self::Cat { subject, path } => {
                save::print(client.open(subject.request(client, "file", &path)).await?, report).await
            }
            Self::Download { subject, path, file } => {
                let file = file.map_or_else(|| unused_name_for(&path), Ok)?;
                download(client, subject.request(client, "archive", &path), &file, report).await
            }
        }
    }
}

fn unused_name_for(path: &str) -> anyhow::Result<PathBuf> {
    let file =
        PathBuf::from(Path::new(path).file_name().unwrap_or("files".as_ref())).with_added_extension("tar.gz");
    anyhow::ensure!(!file.exists(), "{} exists; to replace it, give it as the last argument", file.display());
    Ok(file)
}

async fn download(
    client: &Client,
    request: RequestBuilder,
    file: &Path,
    report: Report,
) -> anyhow::Result<()> {
    let size = save::to_file(client.open(request), file).await?;
    let file = file.to_string_lossy();
    report.result(&json!({ "file": file, "size": size }), format_args!("Saved {file} ({}).", ByteSize(size)))
}

fn warn_if(truncated: bool, warning: &str) {
    if truncated {
        remark("warning", warning);
    }
}
