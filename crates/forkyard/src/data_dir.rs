//! The two files at the top of the data directory, which belong to root: its format and the first key.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use forkyard_control::{ClusterKey, DATABASE_FILE, NODE_FILE};

/// Goes up, with a migration and a new fixture, whenever an older release could misread the directory.
/// A directory of format 2 may be a node's, which a release of format 1 would take for an empty server's.
const FORMAT: u32 = 2;
const FORMAT_FILE: &str = "format";
pub const ADMIN_KEY_FILE: &str = "admin-token";

/// For the commands that must not make a new directory of a mistyped one.
pub fn require_existing(directory: &Path) -> anyhow::Result<()> {
    ensure!(
        directory.join("keeper").try_exists()?,
        "{} is not a Forkyard data directory",
        directory.display()
    );
    Ok(())
}

/// Refuses a directory that a later release has written. It must come before anything in there is touched.
pub fn check_format(directory: &Path) -> anyhow::Result<()> {
    let file = directory.join(FORMAT_FILE);
    let unreadable = || format!("could not read the format version in {}", file.display());
    if file.try_exists().with_context(unreadable)? {
        let format: u32 =
            fs::read_to_string(&file).with_context(unreadable)?.trim().parse().with_context(unreadable)?;
        let shown = directory.display();
        ensure!(
            format <= FORMAT,
            "{shown} has format version {format}, and this release reads up to {FORMAT}; upgrade Forkyard"
        );
    }
    Ok(())
}

/// Refuses to run a single server's directory as a node's, or the reverse. Either would sweep its files away.
pub fn check_kind(directory: &Path, as_node: bool) -> anyhow::Result<()> {
    let (server, shown) = (directory.join("server"), directory.display());
    if as_node {
        let advice = "copy its data with `forkyard move-to-cluster`, and give the node a new directory";
        ensure!(!server.join(DATABASE_FILE).try_exists()?, "{shown} is a single server's; {advice}");
    } else {
        let advice =
            "give the cluster's settings too, or end its sandboxes unsaved with `forkyard down --abandon`";
        ensure!(!server.join(NODE_FILE).try_exists()?, "{shown} is a cluster's node's; {advice}");
    }
    Ok(())
}

pub fn mark_format(directory: &Path) -> io::Result<()> {
    if directory.join(FORMAT_FILE).try_exists()? {
        return Ok(());
    }
    create(directory, FORMAT_FILE, &FORMAT.to_string())
}

/// Writes the first key if the directory is new. The operator may remove the file afterwards.
pub fn admin_key(directory: &Path, cluster: Option<&ClusterKey>) -> io::Result<Option<String>> {
    let file = directory.join(ADMIN_KEY_FILE);
    if file.try_exists()? {
        return fs::read_to_string(file).map(Some);
    }
    if directory
        .join("server")
        .join(if cluster.is_some() { NODE_FILE } else { DATABASE_FILE })
        .try_exists()?
    {
        return Ok(None);
    }
    let key = cluster.map_or_else(forkyard_control::new_admin_key, ClusterKey::admin_key);
    create(directory, ADMIN_KEY_FILE, &key)?;
    tracing::info!("the first key is in {}", file.display());
    Ok(Some(key))
}

/// Makes a file of one line, whole or not at all, with mode 0600.
fn create(directory: &Path, name: &str, line: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(draft, "{line}")?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(directory.join(name))?;
    File::open(directory)?.sync_all()
}
