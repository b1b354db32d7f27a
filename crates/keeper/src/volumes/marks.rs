//! What the pools say of themselves: whose they are, and which volumes have been set aside.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use forkyard_linux::btrfs;
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_protocol::storage::{PoolKind, Stamp};

use super::{DISKS, IMAGES, home, open};
use crate::error::{ErrorContext, Result, Unless};

/// An empty file beside a volume.
pub const SET_ASIDE: &str = "set-aside";

pub fn set_aside(kind: VolumeKind, id: &VolumeId, aside: bool) -> Result<()> {
    let (volume, mark) = (open(kind, id)?, home(kind, id).join(SET_ASIDE));
    let changed = if aside { fs::write(mark, "") } else { fs::remove_file(mark) };
    changed.and_then(|()| btrfs::commit(volume)).step(format_args!("mark {} {id}", kind.noun()))
}

/// One that cannot be decoded counts as none, which matches no records that have one.
pub fn read_stamp(pool: PoolKind) -> Result<Option<Stamp>> {
    let text = fs::read(stamp_file(pool)).unless(ErrorKind::NotFound).step("read the pool's stamp")?;
    Ok(text.and_then(|text| serde_json::from_slice(&text).ok()))
}

pub fn write_stamp(pool: PoolKind, stamp: Stamp) -> Result<()> {
    let (file, draft) = (stamp_file(pool), stamp_file(pool).with_extension("new"));
    let write = || {
        let mut written = File::create(&draft)?;
        written.write_all(&serde_json::to_vec(&stamp)?)?;
        written.sync_all()?;
        fs::rename(&draft, &file).and_then(|()| btrfs::commit(written))
    };
    write().step("stamp the pool")
}

fn stamp_file(pool: PoolKind) -> PathBuf {
    Path::new(if pool == PoolKind::Images { IMAGES } else { DISKS }.mount_point).join("stamp")
}
