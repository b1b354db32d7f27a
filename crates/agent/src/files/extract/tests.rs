//! Extracts archives into temporary directories.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tar::EntryType;
use tempfile::TempDir;

use super::*;
use crate::archive::testing::{MODIFIED, Tar, gzip, zip};

const MAX_BYTES: u64 = 4 << 20;

struct Target(TempDir);

impl Target {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn extract(&self, archive: &[u8]) -> Result<()> {
        extract(
            &Extract {
                directory: self.0.path().display().to_string(),
                max_bytes: MAX_BYTES,
                preserve: false,
            },
            archive,
        )
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn status(&self, name: &str) -> fs::Metadata {
        self.0.path().join(name).symlink_metadata().unwrap()
    }

    fn mode(&self, name: &str) -> u32 {
        self.status(name).mode() & 0o7777
    }

    fn count(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }
}

#[test]
fn a_source_tarball_unpacks_with_its_links_modes_and_long_names() {
    let long = format!("{}/line\nbreak é", "d".repeat(200));
    let archive = Tar::default()
        .entry(EntryType::XGlobalHeader, "pax_global_header", 0o644, "13 comment=a\n")
        .directory("./", 0o777)
        .directory("locked/", 0o555)
        .entry(EntryType::Regular, "locked/run", 0o755, "#!/bin/sh")
        .symlink("soft", "locked/run")
        .hard_link("hard", "./locked/run")
        .pax("path", &long)
        .file("short", "pax")
        .entry(EntryType::GNULongName, "././@LongLink", 0, format!("{long}2\0"))
        .file("short", "gnu")
        .file("/new/parents/empty", "");
    let target = Target::new();
    target.extract(&archive.gzip()).unwrap();

    assert_eq!((target.mode("locked"), target.mode("locked/run")), (0o555, 0o755));
    assert_eq!(target.read("soft"), b"#!/bin/sh");
    assert_eq!(target.status("hard").ino(), target.status("locked/run").ino());
    assert_eq!([target.read(&long), target.read(&format!("{long}2"))], [b"pax", b"gnu"]);
    assert_ne!(target.status("new/parents/empty").mtime().cast_unsigned(), MODIFIED);
    assert_eq!(target.count(), 5);
    fs::set_permissions(target.0.path().join("locked"), Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_second_upload_overwrites_files_through_links_and_leaves_directories_alone() {
    let target = Target::new();
    let links = || Tar::default().symlink("link", "d/file").symlink("dangling", "d/absent");
    target.extract(&links().directory("d", 0o2770).file("d/file", "old").gzip()).unwrap();
    let second = links().directory("d", 0o700).directory("d/shared", 0o750);
    let second = second.entry(EntryType::Regular, "link", 0o600, "new").file("dangling", "made");
    target.extract(&second.hard_link("hard", "d/file").hard_link("hard", "d/file").gzip()).unwrap();

    assert_eq!([target.mode("d"), target.mode("d/shared"), target.mode("d/file")], [0o2770, 0o2750, 0o600]);
    assert_eq!((target.read("d/file"), target.read("d/absent")), (b"new".into(), b"made".into()));
    assert!(target.status("link").is_symlink());
    assert_eq!(target.count(), 4);
}

#[test]
fn several_gzip_members_and_trailing_zeros_are_one_archive() {
    let tar = Tar::default().file("a", "text").bytes();
    let target = Target::new();
    target.extract(&[gzip(&tar[..514]), gzip(&tar[514..]), vec![0; 100]].concat()).unwrap();
    assert_eq!(target.read("a"), b"text");
}

#[test]
fn bad_archives_are_refused_by_name_and_write_nothing() {
    let tar = Tar::default;
    let sparse =
        |size, map| tar().pax("GNU.sparse.size", size).pax("GNU.sparse.map", map).file("a", "ab").gzip();
    let mut bad_trailer = tar().gzip();
    let checksum = bad_trailer.len() - 8;
    bad_trailer[checksum] ^= 1;
    for (archive, kind, words) in [
        (tar().file("a/../../b", "").gzip(), RefusalKind::Invalid, "a/../../b in the archive contains `..`"),
        (tar().hard_link("a", "../b").gzip(), RefusalKind::Invalid, "contains `..`"),
        (tar().entry(EntryType::Char, "null", 0o666, "").gzip(), RefusalKind::Invalid, "null is a device"),
        (sparse("9", "5,1,0,1"), RefusalKind::Invalid, "sparse file is malformed"),
        (sparse("1", "0,2"), RefusalKind::Invalid, "sparse file is malformed"),
        (sparse("9", "0,3"), RefusalKind::Invalid, "does not match its data"),
        (
            tar().pax("GNU.sparse.major", "1").file("a", "").gzip(),
            RefusalKind::Invalid,
            "sparse file is malformed",
        ),
        (tar().pax("path", "a".repeat(5000)).file("a", "").gzip(), RefusalKind::Invalid, "too long"),
        (tar().pax("comment", vec![0; 2 << 20]).gzip(), RefusalKind::Invalid, "PAX header exceeds"),
        (tar().file(".", "").gzip(), RefusalKind::Invalid, "has no name"),
        (tar().file("a", vec![0; 5 << 20]).gzip(), RefusalKind::TooLarge, "more than 4194304 bytes"),
        (tar().pax("size", u64::MAX.to_string()).file("a", "").gzip(), RefusalKind::TooLarge, "more than"),
        (gzip(&vec![0; 5 << 20]), RefusalKind::TooLarge, "more than"),
        (gzip(&[b'x'; 512]), RefusalKind::Invalid, "not a tar file"),
        (b"<html>Sign in".into(), RefusalKind::Invalid, "a web page"),
        (b"7z\xbc\xaf\x27\x1c".into(), RefusalKind::Invalid, "7z format"),
        (zip("../a", 1), RefusalKind::Invalid, "contains `..`"),
        (zip("a", 5 << 20), RefusalKind::TooLarge, "more than 4194304 bytes"),
        (zip("a", 1)[..60].into(), RefusalKind::Invalid, "cut short"),
        (bad_trailer, RefusalKind::Invalid, "checksum"),
        (Vec::new(), RefusalKind::Invalid, "cut short"),
    ] {
        let target = Target::new();
        let refusal = target.extract(&archive).unwrap_err();
        assert!(refusal.kind == kind && refusal.message.contains(words), "{words}: {refusal:?}");
        assert_eq!(target.count(), 0);
    }
}

#[test]
fn a_file_does_not_replace_a_directory() {
    let target = Target::new();
    let refusal = target.extract(&Tar::default().directory("d", 0o755).file("d", "").gzip()).unwrap_err();
    assert!(refusal.kind == RefusalKind::File && refusal.message.ends_with("Is a directory"), "{refusal:?}");
    assert_eq!(target.count(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn an_upload_cut_anywhere_fails_and_leaves_only_whole_files(length in 0..150_000_u32, cut: Index) {
        let content: Vec<u8> = (0..length).map(|index| index.wrapping_pow(3).to_le_bytes()[1]).collect();
        let archive = Tar::default().file("old", &content).file("new", &content).gzip();
        let target = Target::new();
        target.extract(&Tar::default().file("old", "before").gzip()).unwrap();

        let refusal = target.extract(&archive[..cut.index(archive.len())]).unwrap_err();
        prop_assert_eq!(refusal.kind, RefusalKind::Invalid);
        prop_assert!(target.read("old") == b"before" || target.read("old") == content);
        prop_assert!(target.count() == 1 || target.count() == 2 && target.read("new") == content);
    }
}
