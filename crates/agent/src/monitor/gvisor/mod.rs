//! Running a sandbox under gVisor. `runsc` confines its own kernel further, within the jail.

mod control;
mod image;
mod repair;
mod restore;
mod save;
mod setup;
mod state_file;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use forkyard_linux::GVISOR_PRELOAD;
use forkyard_protocol::engine::GUEST_ROOT;
use rustix::rand::GetRandomFlags;

pub use self::control::ControlSocket;
pub use self::restore::restore;
use self::setup::AGENT;
pub use self::setup::RunscSetup;
use super::programs::Programs;
use crate::gvisor::INSTANCE_FILE;

const INSTALLED_KIT: &str = "/usr/bin";
const RUNSC: &str = "runsc";
const BUNDLE: &str = "/run";
const CONTAINER: &str = "sandbox";
/// Where `runsc` writes and reads a guest's memory, in the clear. It is memory itself, and never reaches a disk.
const STATE_DIRECTORY: &str = "/tmp/state";

/// The names in a saved image. The last two begin one for each file.
const SETUP_ENTRY: &str = "setup";
const AGENT_ENTRY: &str = "agent";
const PRELOAD_ENTRY: &str = "preload";
const ATTACHMENT_ENTRY: &str = "attachment";
const KIT_ENTRIES: &str = "kit/";
const STATE_ENTRIES: &str = "state/";

/// A running `runsc`, with all that its guest's memory depends on. The files are open, since an upgrade deletes them.
pub struct Runsc {
    setup: RunscSetup,
    kit: BTreeMap<String, File>,
    agent: File,
    preload: Cow<'static, [u8]>,
}

/// Starts a new guest. `line` is its end.
pub fn start(setup: RunscSetup, line: OwnedFd, programs: &Programs) -> io::Result<Runsc> {
    fs::copy("/proc/self/exe", in_guest(AGENT))?;
    Runsc::start(INSTALLED_KIT, setup, GVISOR_PRELOAD.into(), &["run"], line, programs)
}

impl Runsc {
    fn start(
        kit: &str,
        setup: RunscSetup,
        preload: Cow<'static, [u8]>,
        verb: &[&str],
        line: OwnedFd,
        programs: &Programs,
    ) -> io::Result<Self> {
        fs::write(format!("{BUNDLE}/config.json"), setup.specification.to_string())?;
        let mut instance = [0; 16];
        rustix::rand::getrandom(&mut instance, GetRandomFlags::empty())?;
        fs::write(in_guest(INSTANCE_FILE), hex::encode(instance) + "\n")?;

        let mut command = Command::new(Path::new(kit).join(RUNSC));
        command.args(&setup.flags).args(verb).args(["--bundle", BUNDLE, CONTAINER]);
        programs.start_with_input(&mut command, line.into())?;
        Ok(Self { setup, kit: open_files(kit.as_ref())?, agent: File::open(in_guest(AGENT))?, preload })
    }

    async fn ask(&self, programs: &Programs, arguments: &[&str]) -> io::Result<()> {
        let runsc = self.kit.get(RUNSC).ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(format!("/proc/self/fd/{}", runsc.as_raw_fd()));
        command.args(&self.setup.flags).args(arguments).arg(CONTAINER);
        programs.run(command).await
    }
}

fn in_guest(path: &str) -> PathBuf {
    format!("{GUEST_ROOT}{path}").into()
}

/// Every file beneath a directory, by its path from there.
fn open_files(directory: &Path) -> io::Result<BTreeMap<String, File>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let (name, path) =
            entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
        if path.is_dir() {
            files.extend(
                open_files(&path)?.into_iter().map(|(inner, file)| (format!("{name}/{inner}"), file)),
            );
        } else {
            files.insert(name, File::open(path)?);
        }
    }
    Ok(files)
}
