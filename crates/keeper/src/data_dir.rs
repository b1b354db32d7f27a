//! The data directory, and the lock by which a running server is known.
//!
//! The lock is a POSIX one: it belongs to the server's process alone, is not inherited by the keeper,
//! and the kernel names its holder. So there is no process id on disk to go stale. It is taken on two
//! files, since people remove a file named `lock` that seems to be in their way.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::process::{FlockType, Signal};

use crate::error::{Error, ErrorContext, Result, Unless, other};
use crate::{host, pidfd, wait};

const LOCK_FILE: &str = "lock";
/// Where the server notes how far its records have come, outside the directory that holds them.
pub const WITNESS_FILE: &str = "keeper/witness";
/// A server that has just been killed takes a moment to lose its lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a server has between `SIGTERM` and `SIGKILL`.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);

/// Makes the directory if it is missing, and opens it.
fn create(path: &Path) -> Result<File> {
    if let Some(parent) = path.parent() {
        host::ensure_directory(parent, 0o755)?;
    }
    host::ensure_directory(path, 0o700)?;
    open(path)
}

/// Opens the directory if only root can change it. Everything beneath it is then reached from the
/// descriptor, so it does not matter who can rename the directories above.
pub fn open(path: &Path) -> Result<File> {
    let shown = path.display();
    let directory = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let directory = File::from(directory.step(format_args!("open {shown}"))?);
    let metadata = directory.metadata().step(format_args!("examine {shown}"))?;
    if metadata.uid() != 0 {
        return Err(other(format_args!("{shown} does not belong to root; run `chown root {shown}`")));
    }
    if metadata.mode() & 0o022 != 0 {
        return Err(other(format_args!("others than root can write to {shown}; run `chmod go-w {shown}`")));
    }
    Ok(directory)
}

/// Makes a private directory inside another if it is missing, and opens it.
pub fn subdirectory(parent: &File, name: &str) -> Result<OwnedFd> {
    let step = format_args!("make {name} in the data directory");
    rustix::fs::mkdirat(parent, name, Mode::RWXU).unless(ErrorKind::AlreadyExists).step(step)?;
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty()).step(step)
}

/// Makes the directory if it is missing, and locks it for the rest of this process's life.
/// Returns the [witness](WITNESS_FILE), open for writing.
pub fn lock(path: &Path) -> Result<&'static File, Error> {
    let directory = create(path)?;
    lock_file(&directory, LOCK_FILE, path)?;
    subdirectory(&directory, "keeper")?;
    lock_file(&directory, WITNESS_FILE, path)
}

fn lock_file(directory: &File, name: &str, path: &Path) -> Result<&'static File> {
    let step = format_args!("lock {}", path.display());
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR).step(step)?;
    let attempt = || rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
    let locked = wait::until(LOCK_TIMEOUT, || Ok(attempt().unless(ErrorKind::WouldBlock)?.is_some()));
    if locked.unless(ErrorKind::TimedOut).step(step)?.is_none() {
        return Err(other(format_args!("a server is already running on {}", path.display())));
    }
    // Closing the file would give the lock up.
    Ok(Box::leak(Box::new(file.into())))
}

/// Ends the server that runs on `data_dir`, if one does, and waits until it has gone.
pub fn end_server(data_dir: &Path) -> Result<(), Error> {
    let end = |name| -> io::Result<()> {
        let Some(lock) = File::open(data_dir.join(name)).unless(ErrorKind::NotFound)? else {
            return Ok(());
        };
        let Some(server) = holder(&lock)? else { return Ok(()) };
        for (signal, timeout) in [(Signal::USR1, SHUTDOWN_TIMEOUT), (Signal::KILL, wait::TIMEOUT)] {
            pidfd::signal(&server, signal)?;
            if wait::is_ready(&server, timeout)? {
                return Ok(());
            }
        }
        Err(ErrorKind::TimedOut.into())
    };
    [LOCK_FILE, WITNESS_FILE]
        .into_iter()
        .try_for_each(end)
        .step(format_args!("end the server on {}", data_dir.display()))
}

/// A pidfd of the process that holds the lock.
fn holder(lock: &File) -> io::Result<Option<OwnedFd>> {
    let ask = || rustix::process::fcntl_getlk(lock, &FlockType::WriteLock.into());
    while let Some(held) = ask()? {
        let pid = held.pid.ok_or_else(|| io::Error::other("it runs in another PID namespace"))?;
        // If the number still holds the lock, it had not passed to another process when it was opened.
        if let Some(process) = pidfd::open(pid)?
            && ask()?.is_some_and(|held| held.pid == Some(pid))
        {
            return Ok(Some(process));
        }
    }
    Ok(None)
}
