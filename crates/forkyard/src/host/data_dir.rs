//! What root sees of the data directory: its format, which parts it has, and the first key.
//!
//! Whether the parts belong together is for the server to find, since root reads nothing that a server wrote.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use forkyard_cluster::ClusterKey;
use forkyard_keeper::WITNESS_FILE;
use forkyard_protocol::storage::PoolKind;
use forkyard_storage::{DATABASE_FILE, NODE_FILE, SEALING_KEY_FILE};

/// Goes up, with a migration and a new fixture, whenever an older release could misread the directory.
/// An older release would delete what a directory of format 3 has set aside.
const FORMAT: u32 = 3;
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
    let (format, shown) = (read_format(directory)?.unwrap_or(FORMAT), directory.display());
    ensure!(
        format <= FORMAT,
        "{shown} has format version {format}, and this release reads up to {FORMAT}; upgrade Forkyard"
    );
    Ok(())
}

fn read_format(directory: &Path) -> anyhow::Result<Option<u32>> {
    let file = directory.join(FORMAT_FILE);
    let read = || -> anyhow::Result<_> {
        Ok(if file.try_exists()? { Some(fs::read_to_string(&file)?.trim().parse()?) } else { None })
    };
    read().with_context(|| format!("could not read the format version in {}", file.display()))
}

/// Refuses a directory that has been in use and lacks a part, which would otherwise be made anew.
pub fn check_parts(directory: &Path, as_node: bool) -> anyhow::Result<()> {
    let has = |part: &str| fs::metadata(directory.join(part)).is_ok_and(|metadata| metadata.len() > 0);
    let [database, key, node] =
        [DATABASE_FILE, SEALING_KEY_FILE, NODE_FILE].map(|name| format!("server/{name}"));
    // A first start makes these last, so one that was cut short leaves none of them.
    let was_used = [WITNESS_FILE, &database, &node].into_iter().any(has)
        || read_format(directory)?.is_some_and(|format| format < FORMAT);
    let records = [database, key].into_iter().filter(|_| !as_node);
    let missing: Vec<_> =
        records.chain(PoolKind::ALL.map(PoolKind::path)).filter(|part| was_used && !has(part)).collect();
    let verb = if missing.len() == 1 { "is" } else { "are" };
    ensure!(
        missing.is_empty(),
        refusal(directory, format_args!("{} {verb} missing or empty", missing.join(" and ")))
    );
    Ok(())
}

/// What every command says of a directory whose parts do not belong together.
pub fn refusal(directory: &Path, problem: impl Display) -> String {
    let shown = directory.display();
    format!(
        "{shown} cannot be used: {problem}. Nothing has been changed. Put the right file back, or restore the whole \
         directory from one backup. To go on with what is here, run `forkyard repair --data-dir {shown}`, which sets \
         aside what the records do not name. `forkyard down --abandon --data-dir {shown}` halts any sandboxes and keeps \
         their disks"
    )
}

/// The keeper makes a pool whose file is missing.
pub fn remove_empty_pools(directory: &Path) -> io::Result<()> {
    let is_empty = |file: &PathBuf| fs::metadata(file).is_ok_and(|metadata| metadata.len() == 0);
    PoolKind::ALL
        .iter()
        .map(|pool| directory.join(pool.path()))
        .filter(is_empty)
        .try_for_each(fs::remove_file)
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

/// Open while root can, to be raised once the directory has proved whole.
pub struct FormatFile(Option<File>);

impl FormatFile {
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        Ok(Self(match read_format(directory)? {
            None => create(directory, FORMAT_FILE, &FORMAT.to_string()).map(|()| None)?,
            Some(FORMAT) => None,
            Some(_) => Some(File::options().write(true).open(directory.join(FORMAT_FILE))?),
        }))
    }

    pub fn raise(self) -> io::Result<()> {
        let Some(file) = self.0 else { return Ok(()) };
        let line = format!("{FORMAT}\n");
        file.write_all_at(line.as_bytes(), 0)?;
        file.set_len(line.len() as u64).and_then(|()| file.sync_all())
    }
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
    let key = cluster.map_or_else(forkyard_tenancy::new_admin_key, ClusterKey::admin_key);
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
