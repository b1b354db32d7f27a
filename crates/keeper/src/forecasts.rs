//! Passing on to each sandbox [how much more its project could store](forkyard_protocol::sensors::Sensors::forecast).
//!
//! Each slot has a small file in memory, which outlasts a keeper. Its sandbox holds it open for reading.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use forkyard_protocol::Slot;
use forkyard_protocol::sharing::Tenant;

use crate::claim::RUN_DIRECTORY;
use crate::error::{ErrorContext, Result, Unless};
use crate::host;
use crate::ids::Block;

pub struct Forecasts {
    directory: PathBuf,
    rooms: BTreeMap<Tenant, u64>,
}

impl Forecasts {
    pub fn open(block: Block) -> Result<Self> {
        let directory = Path::new(RUN_DIRECTORY).join(format!("forecasts/{}", block.number()));
        host::ensure_directory(&directory, 0o700)?;
        Ok(Self { directory, rooms: BTreeMap::new() })
    }

    /// Empties a slot's file for a new sandbox.
    pub fn lend(&self, slot: Slot) -> Result<File> {
        let step = "make the forecast's file";
        host::open_private(self.path(slot))?.set_len(0).step(step)?;
        File::open(self.path(slot)).step(step)
    }

    pub fn update(
        &mut self,
        rooms: Vec<(Tenant, u64)>,
        slots: impl Iterator<Item = (Slot, Tenant)>,
    ) -> Result<()> {
        let changed = BTreeMap::<_, _>::from_iter(rooms);
        self.rooms.extend(&changed);
        slots
            .filter(|(_, tenant)| changed.contains_key(tenant))
            .try_for_each(|(slot, tenant)| self.publish(slot, tenant))
    }

    pub fn publish(&self, slot: Slot, tenant: Tenant) -> Result<()> {
        let Some(room) = self.rooms.get(&tenant) else { return Ok(()) };
        host::open_private(self.path(slot))?.write_all_at(&room.to_le_bytes(), 0).step("write a forecast")
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_dir_all(&self.directory).unless(ErrorKind::NotFound).map(drop).step("remove the forecasts")
    }

    fn path(&self, slot: Slot) -> PathBuf {
        self.directory.join(slot.to_string())
    }
}
