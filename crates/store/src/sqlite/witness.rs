//! A note, kept apart from the database, of how far the database has come.
//!
//! The database's header holds a serial number. It goes up with each commit that must survive a power cut, and
//! with the first of each new log. The witness learns a number only once that is on the disk, so no crash
//! leaves it ahead of the database. If it is ahead, the database or its log has been replaced or removed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, PoisonError};

/// Where `PRAGMA user_version` is in a database's file.
const SERIAL_OFFSET: u64 = 60;

#[derive(Clone, Copy, Debug)]
pub struct Serials {
    /// The latest that has been synced, in the log or in the database's own file.
    pub synced: i32,
    /// The latest that has been copied into the database's own file.
    pub copied: i32,
}

impl Serials {
    /// Gives nothing for a witness that has never been written.
    pub fn read(witness: &File) -> io::Result<Option<Self>> {
        let serials = number_at(witness, 0)?.zip(number_at(witness, 4)?);
        // A power cut can leave a new file its length without its bytes.
        Ok(serials.filter(|serials| *serials != (0, 0)).map(|(synced, copied)| Self { synced, copied }))
    }
}

#[derive(Debug)]
pub(super) struct Witness(Mutex<(Serials, Option<&'static File>)>);

impl Witness {
    pub fn new(serials: Serials) -> Self {
        Self(Mutex::new((serials, None)))
    }

    pub fn write_to(&self, file: &'static File) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1 = Some(file);
        self.update(|_| ());
    }

    /// A write that fails, or that a power cut undoes, leaves the witness behind, which it may be.
    pub fn update(&self, change: impl FnOnce(&mut Serials)) {
        let (serials, file) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        change(serials);
        let bytes = [serials.synced, serials.copied].map(i32::to_be_bytes);
        if let Some(Err(error)) = file.map(|file| file.write_all_at(bytes.as_flattened(), 0)) {
            tracing::warn!("could not note how far the records have come: {error}");
        }
    }
}

/// The serial number in a database's own file, whatever its log says.
pub fn copied_serial(database: &File) -> io::Result<i32> {
    Ok(number_at(database, SERIAL_OFFSET)?.unwrap_or(0))
}

/// Serial numbers wrap around.
pub fn is_before(serial: i32, other: i32) -> bool {
    serial.wrapping_sub(other) < 0
}

fn number_at(file: &File, offset: u64) -> io::Result<Option<i32>> {
    let mut bytes = [0; 4];
    match file.read_exact_at(&mut bytes, offset) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(i32::from_be_bytes(bytes))),
    }
}
