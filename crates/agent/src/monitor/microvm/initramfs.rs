//! The guest's initramfs: the kit's, with this executable as `/init`. So a kit outlasts an upgrade.

use std::fs::File;
use std::io::{self, Seek, Write};

pub const PATH: &str = "/run/initramfs";
const FROM_KIT: &str = "/boot/initramfs";

const NAME: &str = "init\0";
const EXECUTABLE_FILE: u64 = 0o100_755;

/// The kernel unpacks one archive after another, in cpio's `newc` format.
pub fn write() -> io::Result<()> {
    let (mut archive, mut agent) = (File::create(PATH)?, File::open("/proc/self/exe")?);
    io::copy(&mut File::open(FROM_KIT)?, &mut archive)?;
    align(&mut archive)?;
    // Inode, mode, user, group, links, time, size, four device numbers, length of the name, checksum.
    let fields = [0, EXECUTABLE_FILE, 0, 0, 1, 0, agent.metadata()?.len(), 0, 0, 0, 0, NAME.len() as u64, 0];
    write!(archive, "070701{}{NAME}", fields.map(|field| format!("{field:08x}")).concat())?;
    align(&mut archive)?;
    io::copy(&mut agent, &mut archive)?;
    align(&mut archive)
}

fn align(archive: &mut File) -> io::Result<()> {
    let length = archive.stream_position()?.next_multiple_of(4);
    archive.set_len(length)?;
    archive.seek(io::SeekFrom::Start(length)).map(drop)
}
