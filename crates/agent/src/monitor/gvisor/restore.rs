//! Starting a guest from saved memory.
//!
//! That memory is of use only with the very programs that were running: gVisor, the agent, and the library that every
//! process has mapped. So the image holds all three, and they take the place of any that have been upgraded since.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use forkyard_linux::{GVISOR_PRELOAD, GVISOR_PRELOAD_PATH, IoContext};
use forkyard_protocol::engine::{GUEST_ROOT, SavedKit};
use forkyard_protocol::memory::MonitorRequest;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::mount::MountFlags;
use tokio::io::AsyncWriteExt;

use super::control::{ControlCall, ControlSocket};
use super::image::MemoryImage;
use super::save::in_memory;
use super::setup::{AGENT, RunscSetup};
use super::{
    AGENT_ENTRY, ATTACHMENT_ENTRY, INSTALLED_KIT, KIT_ENTRIES, PRELOAD_ENTRY, Runsc, SETUP_ENTRY,
    STATE_DIRECTORY, STATE_ENTRIES, in_guest, open_files,
};
use crate::monitor::programs::Programs;

/// Mounted only when it is needed, since programs can run from no other place that is writable.
const SAVED_PROGRAMS: &str = "/run/saved";
const SAVED_KIT: &str = "/run/saved/kit";
const COPY_BYTES: usize = 256 * 1024;

struct Unpacked {
    kit: &'static str,
    setup: RunscSetup,
    preload: Vec<u8>,
    attachment: File,
}

/// Waits for the server's request. The monitor must have a mount namespace of its own.
pub async fn restore(
    own: RunscSetup,
    saved_kit: SavedKit,
    control: &ControlSocket,
    line: OwnedFd,
    programs: &Programs,
) -> io::Result<Runsc> {
    let mut call = ControlCall::read(control.accept().await?).await?;
    let unpacked = unpack(&mut call, own, saved_kit).and_then(|it| Ok((it.attachment.metadata()?.len(), it)));
    call.answer(unpacked.as_ref().map(|(size, _)| *size)).await;
    let (_, Unpacked { kit, setup, preload, mut attachment }) = unpacked?;
    let mut buffer = vec![0; COPY_BYTES];
    while let count @ 1.. = attachment.read(&mut buffer)? {
        call.stream.write_all(&buffer[..count]).await?;
    }
    Runsc::start(kit, setup, preload.into(), &["restore", "--image-path", STATE_DIRECTORY], line, programs)
}

fn unpack(call: &mut ControlCall, own: RunscSetup, saved_kit: SavedKit) -> io::Result<Unpacked> {
    let MonitorRequest::Restore { key } = call.request.clone() else {
        return Err(io::Error::other("the request is out of order"));
    };
    let image = MemoryImage::open(call.take_file()?, &key)?;
    let entry = |name| in_memory(&[]).and_then(|file| image.extract(name, &file).map(|()| file));
    let kit = match (has_installed_kit(&image)?, saved_kit) {
        (true, _) => INSTALLED_KIT,
        (false, SavedKit::Run) => {
            mount_saved_programs()?;
            extract_all(&image, KIT_ENTRIES, SAVED_KIT).map(|()| SAVED_KIT)?
        }
        (false, SavedKit::Refuse) => {
            return Err(io::Error::other(
                "it was saved under another release of gVisor, which this server's `--saved-gvisor` refuses",
            ));
        }
    };
    let setup = match saved_kit {
        SavedKit::Run => serde_json::from_reader(io::BufReader::new(entry(SETUP_ENTRY)?))?,
        SavedKit::Refuse => own,
    };
    let mut preload = Vec::new();
    entry(PRELOAD_ENTRY)?.read_to_end(&mut preload)?;
    if preload != GVISOR_PRELOAD {
        replace_preload(&preload).step("bring back the library of an earlier release")?;
    }
    image.extract(AGENT_ENTRY, &create(&in_guest(AGENT))?)?;
    extract_all(&image, STATE_ENTRIES, STATE_DIRECTORY)?;
    Ok(Unpacked { kit, setup, preload, attachment: entry(ATTACHMENT_ENTRY)? })
}

fn has_installed_kit(image: &MemoryImage) -> io::Result<bool> {
    let installed = open_files(INSTALLED_KIT.as_ref())?;
    let mut is_same = image.names(KIT_ENTRIES).eq(installed.keys());
    for (name, file) in &installed {
        is_same = is_same && image.equals(&format!("{KIT_ENTRIES}{name}"), file)?;
    }
    Ok(is_same)
}

/// Covers this release's library, unless the guest has put something of its own there.
fn replace_preload(saved: &[u8]) -> io::Result<()> {
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let Ok(current) =
        rustix::fs::openat2(File::open(GUEST_ROOT)?, GVISOR_PRELOAD_PATH, flags, Mode::empty(), confined)
    else {
        return Ok(());
    };
    let (current, mut bytes) = (File::from(current), Vec::new());
    if (&current).take(GVISOR_PRELOAD.len() as u64 + 1).read_to_end(&mut bytes).is_err()
        || bytes != GVISOR_PRELOAD
    {
        return Ok(());
    }
    mount_saved_programs()?;
    let source = PathBuf::from(SAVED_PROGRAMS).join(PRELOAD_ENTRY);
    fs::write(&source, saved)?;
    Ok(rustix::mount::mount_bind(source, format!("/proc/self/fd/{}", current.as_raw_fd()))?)
}

fn mount_saved_programs() -> io::Result<()> {
    if !fs::exists(SAVED_PROGRAMS)? {
        fs::create_dir(SAVED_PROGRAMS)?;
        rustix::mount::mount(
            "tmpfs",
            SAVED_PROGRAMS,
            "tmpfs",
            MountFlags::NOSUID | MountFlags::NODEV,
            c"mode=755",
        )?;
    }
    Ok(())
}

fn extract_all(image: &MemoryImage, prefix: &str, directory: &str) -> io::Result<()> {
    for name in image.names(prefix) {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        image.extract(&format!("{prefix}{name}"), &create(&Path::new(directory).join(name))?)?;
    }
    Ok(())
}

fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().write(true).create_new(true).mode(0o555).open(path)
}
