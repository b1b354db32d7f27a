//! Applies layers to temporary directories. Their links are relative, since nothing confines them here.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use tar::EntryType;
use tempfile::TempDir;

use super::*;
use crate::archive::testing::{MODIFIED, Tar};

fn flatten<const COUNT: usize>(layers: [Tar; COUNT]) -> Result<TempDir> {
    let root = tempfile::tempdir().unwrap();
    layers.into_iter().try_for_each(|layer| apply(root.path(), layer.bytes().as_slice(), u64::MAX))?;
    Ok(root)
}

fn files(names: &[&str]) -> Tar {
    names.iter().fold(Tar::default(), |tar, name| tar.file(name, name))
}

fn list(root: &TempDir, directory: &str) -> String {
    let entries = fs::read_dir(root.path().join(directory)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names.join(" ")
}

#[test]
fn whiteouts_hide_lower_layers_only_wherever_they_come() {
    let lower = files(&["gone/deep/a", "kept", "twice", "opaque/old", "opaque/sub/old"]);
    let upper = files(&[
        ".wh.gone",
        ".wh.absent",
        "twice",
        ".wh.twice",
        "opaque/sub/new",
        "opaque/.wh..wh..opq",
        "opaque/late",
    ]);
    let root = flatten([lower, upper]).unwrap();
    assert_eq!(list(&root, "."), "dev kept opaque proc sys twice");
    assert_eq!([list(&root, "opaque"), list(&root, "opaque/sub")], ["late sub", "new"]);
}

#[test]
fn an_entry_replaces_any_other_kind_without_writing_through_it() {
    let lower = files(&["a/inner", "b", "target", "proc"]).symlink("c", "target").hard_link("d", "target");
    let upper = files(&["a", "c", "d"]).directory("b", 0o755).symlink("sys", "b");
    let root = flatten([lower, upper]).unwrap();
    for name in ["a", "c", "d", "target"] {
        assert_eq!(fs::read_to_string(root.path().join(name)).unwrap(), name);
    }
    assert!(["b", "proc", "dev", "sys"].iter().all(|name| is_directory(&root.path().join(name))));
}

#[test]
fn modes_times_and_links_are_kept_and_devices_skipped() {
    let layer = Tar::default()
        .directory("bin", 0o1750)
        .entry(EntryType::Regular, "bin/sudo", 0o4755, "")
        .hard_link("bin/sudoedit", "bin/sudo")
        .symlink("bin/dangling", "absent")
        .entry(EntryType::Fifo, "bin/fifo", 0o640, "")
        .entry(EntryType::Char, "dev/null", 0o666, "");
    let root = flatten([layer]).unwrap();
    let status = |name| root.path().join(name).symlink_metadata().unwrap();
    for (name, mode) in [("bin", 0o1750), ("bin/sudo", 0o4755), ("bin/dangling", 0o777), ("bin/fifo", 0o640)]
    {
        assert_eq!(
            (status(name).mode() & 0o7777, status(name).mtime().cast_unsigned()),
            (mode, MODIFIED),
            "{name}"
        );
    }
    assert_eq!(status("bin/sudo").ino(), status("bin/sudoedit").ino());
    assert!(status("bin/fifo").file_type().is_fifo());
    assert_eq!(list(&root, "dev"), "");
}

#[test]
fn only_capabilities_and_plain_user_attributes_are_kept() {
    let names = [
        "security.capability",
        "user.note",
        "user.overlay.opaque",
        "trusted.overlay.redirect",
        "security.selinux",
    ];
    assert_eq!(names.map(|name| is_kept(name.as_bytes())), [true, true, false, false, false]);
}

#[test]
fn escapes_are_refused() {
    for (layer, words) in [
        (files(&["../a"]), "contains `..`"),
        (files(&["a/.wh..."]), "names no file"),
        (files(&[".wh."]), "names no file"),
    ] {
        let refusal = flatten([layer]).unwrap_err();
        assert!(refusal.message.contains(words), "{refusal:?}");
    }
}
