//! A server's host-wide claim on a block of ids, and the record of where its cgroups are.
//!
//! A claim is a file named after its block. It stays taken while a keeper locks it or a process
//! lives in the cgroups that it names. After that it is stale, and anyone may take it over.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroups;
use crate::error::{ErrorContext, Result, Unless, other};
use crate::ids::Block;
use crate::{host, wait};

/// What the servers on a host share. Anyone may pass through it.
pub const RUN_DIRECTORY: &str = "/run/forkyard";

pub struct HostClaim {
    pub block: Block,
    pub cgroups: Cgroups,
    _locked: File,
}

#[derive(Serialize, Deserialize)]
struct ClaimFile {
    /// The device and inode of `DIR/keeper`, which a rename keeps and a copy does not.
    holder: (u64, u64),
    /// A restarted server may be in another cgroup, so these cannot be worked out again.
    cgroups: Cgroups,
}

impl ClaimFile {
    fn write(&self, file: &File) -> Result<()> {
        file.write_all_at(&serde_json::to_vec(self).step("encode the claim")?, 0).step("record the claim")
    }
}

impl HostClaim {
    /// Finds this directory's claim again, or makes a new one. The cgroups are yet to be prepared.
    pub fn take() -> Result<Self> {
        let directory = fs::metadata(".").step("examine the keeper's directory")?;
        let holder = (directory.dev(), directory.ino());
        let _all_claims = lock_claims()?;
        Self::find(holder)?.map_or_else(|| Self::make(holder), Ok)
    }

    /// Removes the cgroups, which must be empty, and frees the block.
    pub fn release(self) -> Result<()> {
        let _all_claims = lock_claims()?;
        self.cgroups.remove()?;
        fs::remove_file(path(self.block)).step("give the id block back")
    }

    fn find(holder: (u64, u64)) -> Result<Option<Self>> {
        for block in Block::all() {
            // A record can outlast its cgroups on a host that keeps `/run` across a reboot.
            let ours = |record: &ClaimFile| record.holder == holder && record.cgroups.exist();
            if let Some(mut record) = read(block)?.filter(ours) {
                let file = host::open_private(path(block))?;
                wait::lock(&file).step("lock the id block")?;
                if record.cgroups.extend()? {
                    // It only grows, so it is never empty or cut short.
                    record.write(&file)?;
                }
                return Ok(Some(Self { block, cgroups: record.cgroups, _locked: file }));
            }
        }
        Ok(None)
    }

    fn make(holder: (u64, u64)) -> Result<Self> {
        let delegated = delegated_ids()?;
        for block in Block::all().filter(|block| !block.overlaps(&delegated)) {
            let file = host::open_private(path(block))?;
            if !wait::try_lock(&file).step("lock an id block")? {
                continue;
            }
            if let Some(earlier) = read(block)? {
                if earlier.cgroups.have_sandboxes()? {
                    continue;
                }
                earlier.cgroups.remove()?;
            }
            // The record comes before the cgroups, so that a crash cannot lose track of them.
            let record = ClaimFile { holder, cgroups: Cgroups::locate(&unique_name(block)?)? };
            file.set_len(0).step("clear the stale claim")?;
            record.write(&file)?;
            return Ok(Self { block, cgroups: record.cgroups, _locked: file });
        }
        Err(other(
            "every block of user ids is taken by another server, or by /etc/subuid or /etc/subgid; \
             free one with `forkyard down`",
        ))
    }
}

fn directory() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("claims")
}

fn path(block: Block) -> PathBuf {
    directory().join(block.number().to_string())
}

fn lock_claims() -> Result<File> {
    host::ensure_directory(RUN_DIRECTORY, 0o755)?;
    host::ensure_directory(directory(), 0o700)?;
    let file = File::open(directory()).step("open the claims on id blocks")?;
    wait::lock(&file).step("lock the claims on id blocks")?;
    Ok(file)
}

fn read(block: Block) -> Result<Option<ClaimFile>> {
    let path = path(block);
    let step = format_args!("read {}", path.display());
    let text = fs::read(&path).unless(ErrorKind::NotFound).step(step)?.filter(|text| !text.is_empty());
    text.map(|text| serde_json::from_slice(&text)).transpose().step(step)
}

fn delegated_ids() -> Result<String> {
    let read = |path| fs::read_to_string(path).unless(ErrorKind::NotFound).step(format_args!("read {path}"));
    Ok([read("/etc/subuid")?, read("/etc/subgid")?].map(Option::unwrap_or_default).join("\n"))
}

/// Servers that share cgroups but not `/run` must still never adopt each other's sandboxes.
fn unique_name(block: Block) -> Result<String> {
    Ok(format!("forkyard-{}-{:08x}", block.number(), host::random()? >> 32))
}
