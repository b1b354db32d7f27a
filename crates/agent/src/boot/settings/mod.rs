//! Writes the guest's name, id, resolver, preloaded libraries and trusted certificates, touching only what differs.

mod hashed_directory;
mod java;
mod trust;

use std::ffi::OsStr;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use forkyard_linux::GVISOR_PRELOAD_PATH;
use forkyard_protocol::{GATEWAY_ADDRESS, HOSTNAME};
use rustix::fs::{Advice, Dir};
use sha1::{Digest, Sha1};

pub use self::trust::uncache_bundle;
use crate::root::GuestRoot;

const HOSTS: [(&str, &str); 3] = [("127.0.0.1", "localhost"), ("::1", "localhost"), ("127.0.1.1", HOSTNAME)];
const MACHINE_ID: &str = "/etc/machine-id";
/// Bounds what is read of a directory. Debian's of certificates has some 450 entries.
const MAX_ENTRIES: usize = 1024;

/// Says whether the bundle of certificates was written anew.
pub fn write(root: &GuestRoot, certificates: &[String], gateway: Option<&str>) -> bool {
    update(root, "/etc/resolv.conf", |_| format!("nameserver {GATEWAY_ADDRESS}\n").into());
    update(root, "/etc/hostname", |_| format!("{HOSTNAME}\n").into());
    update(root, "/etc/hosts", |hosts| {
        let text = String::from_utf8_lossy(hosts);
        let missing = HOSTS.into_iter().filter(|(address, name)| !has_host(&text, address, name));
        [hosts, &lines_to_append(hosts, missing.map(|(address, name)| format!("{address}\t{name}")))].concat()
    });
    list_preload(root);
    if let Some(certificate) = gateway {
        fill_machine_id(root, certificate);
    }
    trust::install(root, certificates, gateway)
}

/// Only gVisor has its library. A list of the guest's own hides the one that names it, and goes with the disk to
/// other engines.
fn list_preload(root: &GuestRoot) {
    let is_wanted = root.file(Path::new(GVISOR_PRELOAD_PATH)).is_ok();
    update(root, "/etc/ld.so.preload", |list| {
        let is_ours = |line: &&[u8]| line.trim_ascii() == GVISOR_PRELOAD_PATH.as_bytes();
        let lines = || list.split_inclusive(|byte| *byte == b'\n');
        match (is_wanted, lines().any(|line| is_ours(&line))) {
            (true, false) => [GVISOR_PRELOAD_PATH.as_bytes(), b"\n", list].concat(),
            (false, true) => lines().filter(|line| !is_ours(line)).flatten().copied().collect(),
            _ => list.to_vec(),
        }
    });
}

/// An image asks for an id by having an empty file. The gateway's certificate is already unique to the disk.
fn fill_machine_id(root: &GuestRoot, certificate: &str) {
    if root.read(Path::new(MACHINE_ID)).is_ok_and(|id| id.is_empty()) {
        let id = hex::encode(&Sha1::digest(certificate)[..16]);
        store(root, MACHINE_ID, &[id.as_bytes(), b"\n"]);
    }
}

/// The paths in a directory, or none if it cannot be listed.
fn list<'a>(root: &GuestRoot, directory: &'a Path) -> impl Iterator<Item = PathBuf> + use<'a> {
    let entries = root.directory(directory).and_then(Dir::new).into_iter().flatten().map_while(Result::ok);
    entries
        .take(MAX_ENTRIES)
        .filter(|entry| ![c".", c".."].contains(&entry.file_name()))
        .map(|entry| directory.join(OsStr::from_bytes(entry.file_name().to_bytes())))
}

/// Replaces a file if `edit` changes it.
fn update(root: &GuestRoot, path: &str, edit: impl FnOnce(&[u8]) -> Vec<u8>) {
    let Some(old) = current(root, path) else { return };
    let new = edit(&old);
    if new != old {
        store(root, path, &[&new]);
    }
}

/// Anything but a regular file counts as empty. A huge one is its owner's own work, and is left alone.
fn current(root: &GuestRoot, path: &str) -> Option<Vec<u8>> {
    match root.read(Path::new(path)) {
        Err(error) if error.kind() == ErrorKind::FileTooLarge => None,
        result => Some(result.unwrap_or_default()),
    }
}

/// A sandbox with a stale setting is of more use than one that does not start, so this cannot fail.
fn store(root: &GuestRoot, path: &str, parts: &[&[u8]]) {
    let _ = root.replace_file(Path::new(path), |file| {
        parts.iter().try_for_each(|part| file.write_all(part))?;
        // This starts writing it out, so that the disk does not get its name half a minute before its bytes.
        let _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
        Ok(())
    });
}

fn has_host(hosts: &str, address: &str, name: &str) -> bool {
    hosts.lines().any(|line| {
        let mut words = line.split_once('#').map_or(line, |(entry, _)| entry).split_whitespace();
        words.next() == Some(address) && words.any(|word| word == name)
    })
}

/// What adds `lines` to the end of `text`.
fn lines_to_append(text: &[u8], lines: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut added: Vec<u8> = lines.flat_map(|line| [line.as_ref(), b"\n"].concat()).collect();
    if !added.is_empty() && text.last().is_some_and(|last| *last != b'\n') {
        added.insert(0, b'\n');
    }
    added
}

#[cfg(test)]
mod tests;
