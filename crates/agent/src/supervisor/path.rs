//! Follows a path as the kernel would for a caller, so that no answer tells of a directory that is closed to it.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;

use crate::procfs;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
/// Where a process's `status` has the id that it uses for files.
const FILESYSTEM_ID: usize = 3;

/// Opens what `path` means to a thread. It fails wherever the thread's own lookup might, or might lead elsewhere.
pub fn resolve(thread: u32, path: &[u8]) -> io::Result<OwnedFd> {
    let directory = open(CWD, format!("/proc/{thread}").into(), OFlags::empty())?;
    let status = fs::read(format!("/proc/{thread}/status"))?;
    let id = |name| procfs::status_numbers(&status, name).nth(FILESYSTEM_ID).ok_or(Errno::SRCH);
    let (uid, gid) = (id("Uid")?, id("Gid")?);
    let groups = Vec::from_iter(procfs::status_numbers(&status, "Groups").chain([gid]));

    let root = open(&directory, "root".into(), OFlags::empty())?;
    let (top, proc) = (root.metadata()?, directory.metadata()?.dev());
    let mut here = open(&directory, "cwd".into(), OFlags::empty())?;
    let (mut names, mut links) = (names_backwards(path)?, 0);
    while let Some(name) = names.pop() {
        let status = here.metadata()?;
        if name == "/" {
            here = root.try_clone()?;
        } else if !may_search(&status, uid, &groups) {
            return Err(Errno::ACCESS.into());
        } else if name != ".." || (status.dev(), status.ino()) != (top.dev(), top.ino()) {
            let next = open(&here, name, OFlags::NOFOLLOW)?;
            if !next.metadata()?.is_symlink() {
                here = next;
                continue;
            }
            links += 1;
            // A link in `/proc` would lead to this process's files.
            if links > MAX_LINKS || status.dev() == proc {
                return Err(Errno::LOOP.into());
            }
            names.extend(names_backwards(rustix::fs::readlinkat(next, "", [])?.as_bytes())?);
        }
    }
    Ok(here.into())
}

fn open(directory: impl AsFd, name: OsString, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::openat(directory, name, OFlags::PATH | OFlags::CLOEXEC | flags, Mode::empty())?.into())
}

/// A slash at the start is a name of its own. Any other spare one is a `.`, which only a directory has.
fn names_backwards(path: &[u8]) -> io::Result<Vec<OsString>> {
    if path.is_empty() {
        return Err(Errno::NOENT.into());
    }
    let names = path.split(|byte| *byte == b'/').enumerate().map(|(place, name)| match (place, name) {
        (0, b"") => b"/",
        (_, b"") => b".",
        _ => name,
    });
    let mut names = Vec::from_iter(names.map(|name| OsString::from_vec(name.to_vec())));
    names.reverse();
    Ok(names)
}

fn may_search(directory: &Metadata, uid: u32, groups: &[u32]) -> bool {
    let right = match (directory.uid() == uid, groups.contains(&directory.gid())) {
        (true, _) => 0o100,
        (_, true) => 0o010,
        _ => 0o001,
    };
    uid == 0 || directory.mode() & right != 0
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_leads_where_the_kernel_takes_it() {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().to_str().unwrap();
        fs::create_dir_all(format!("{top}/a/b")).unwrap();
        fs::write(format!("{top}/a/file"), "").unwrap();
        for (link, target) in [("down", "a/b"), ("absolute", top), ("loop", "loop"), ("dangling", "none")] {
            symlink(target, format!("{top}/{link}")).unwrap();
        }
        let within = ["a//b/", "down/../file", "absolute/down", "a/file/", "a/file/..", "loop", "dangling"];
        let others = ["", ".", "..", "/", "/../.."].map(str::to_owned);
        for path in within.map(|path| format!("{top}/{path}")).into_iter().chain(others) {
            let found = resolve(std::process::id(), path.as_bytes()).and_then(|it| File::from(it).metadata());
            let identity = |file: io::Result<Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
            assert_eq!(identity(found), identity(fs::metadata(&path)), "{path}");
        }
        assert!(resolve(std::process::id(), b"/proc/self/cwd").is_err());
    }
}
