//! Handing a virtual machine's writes to the host, without the `sync` that would wait for every other guest's.
//!
//! Writes to the root and to drives reach the host at once, except those through a shared mapping. The
//! machine's own block devices are synced as usual.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// Major and minor.
type DeviceNumber = (u32, u32);

#[derive(Debug, PartialEq, Eq)]
struct MountEntry {
    device: DeviceNumber,
    /// As the agent reaches it.
    place: PathBuf,
    is_fuse: bool,
}

#[derive(Debug, PartialEq, Eq)]
struct Mapping {
    device: DeviceNumber,
    inode: u64,
    file: PathBuf,
}

/// Whatever cannot be opened has gone meanwhile, and was written out as it went.
pub fn flush() {
    let mounts = of_every_process("mountinfo", mount);
    // A filesystem that a guest's program serves may never answer.
    let served: HashSet<_> = mounts.iter().filter(|it| it.is_fuse).map(|it| it.device).collect();
    let mappings =
        of_every_process("maps", shared_mapping).into_iter().filter(|it| !served.contains(&it.device));
    once_each(mappings.map(|it| ((it.device, it.inode), it.file)), Path::is_file, |file| file.sync_data());
    let on_disks = mounts.into_iter().filter(|it| it.device.0 != 0 && !it.is_fuse);
    once_each(on_disks.map(|it| (it.device, it.place)), Path::is_dir, |place| Ok(rustix::fs::syncfs(place)?));
}

/// Syncs each thing by the first of its paths that `is_fit` and can be opened.
fn once_each<K: Eq + std::hash::Hash>(
    paths: impl Iterator<Item = (K, PathBuf)>,
    is_fit: fn(&Path) -> bool,
    sync: fn(File) -> io::Result<()>,
) {
    let mut synced = HashSet::new();
    for (thing, path) in paths {
        if !synced.contains(&thing) && is_fit(&path) && File::open(path).and_then(sync).is_ok() {
            synced.insert(thing);
        }
    }
}

fn of_every_process<T>(table: &str, parse: fn(&Path, &str) -> Option<T>) -> Vec<T> {
    let mut rows = Vec::new();
    for process in crate::procfs::processes().map(|pid| PathBuf::from(format!("/proc/{pid}"))) {
        let text = fs::read(process.join(table)).unwrap_or_default();
        rows.extend(String::from_utf8_lossy(&text).lines().filter_map(|line| parse(&process, line)));
    }
    rows
}

/// The line is as in `proc_pid_maps(5)`.
fn shared_mapping(process: &Path, line: &str) -> Option<Mapping> {
    let [range, permissions, _, number, inode, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (start, end) = range.split_once('-').filter(|_| permissions.ends_with('s'))?;
    let [start, end] = [start, end].map(|address| address.trim_start_matches('0'));
    let file = process.join(format!("map_files/{start}-{end}"));
    Some(Mapping { device: device(number, 16)?, inode: inode.parse().ok()?, file })
}

/// The line is as in `proc_pid_mountinfo(5)`.
fn mount(process: &Path, line: &str) -> Option<MountEntry> {
    let (fields, filesystem) = line.split_once(" - ")?;
    let [_, _, number, _, place, ..] = fields.split(' ').collect::<Vec<_>>()[..] else { return None };
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let place = escapes.iter().fold(format!("root{place}"), |place, (from, to)| place.replace(from, to));
    Some(MountEntry {
        device: device(number, 10)?,
        place: process.join(place),
        is_fuse: filesystem.starts_with("fuse"),
    })
}

fn device(text: &str, radix: u32) -> Option<DeviceNumber> {
    let (major, minor) = text.split_once(':')?;
    u32::from_str_radix(major, radix).ok().zip(u32::from_str_radix(minor, radix).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_mapping_and_its_mount_name_the_same_device() {
        let (process, device) = (Path::new("/proc/7"), (0, 26));
        let mapping =
            |mode| shared_mapping(process, &format!("00400000-00452000 {mode} 00000000 00:1a 9   /a b"));
        assert_eq!(
            mapping("rw-s"),
            Some(Mapping { device, inode: 9, file: "/proc/7/map_files/400000-452000".into() })
        );
        assert_eq!(mapping("rw-p"), None);
        let found = mount(process, "36 35 0:26 / /my\\040files rw shared:1 - fuse.sshfs source rw");
        assert_eq!(found, Some(MountEntry { device, place: "/proc/7/root/my files".into(), is_fuse: true }));
    }
}
