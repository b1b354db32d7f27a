use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use forkyard_protocol::inspect::{AFTER, BEFORE, Layering};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::tools::diff::BothSides;

/// A tool's root, with two plain trees for its views.
struct TestRoot(TempDir);

impl TestRoot {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        for side in [BEFORE, AFTER] {
            fs::create_dir(root.path().join(side.view)).unwrap();
            symlink(side.view, root.path().join(side.layer)).unwrap();
        }
        Self(root)
    }

    fn trees(&self) -> [PathBuf; 2] {
        [BEFORE, AFTER].map(|side| self.0.path().join(side.view))
    }

    fn pack(&self, max_bytes: u64) -> crate::refusal::Result<Vec<u8>> {
        let (pair, mut layer) = (BothSides::open(self.0.path(), Layering::Bare, &b""[..])?, Vec::new());
        pack(&pair, max_bytes, &mut layer).map(|()| layer)
    }
}

/// A change that cannot be made, such as a file beneath a file, is left out.
fn change(tree: &Path, (kind, path, other, number): &(u8, String, String, u16)) {
    let (path, other) = (tree.join(path), tree.join(other));
    let write = |file: File| file.write_all_at(&number.to_be_bytes(), u64::from(*number) * 5);
    let _ = match kind {
        0 | 1 => fs::create_dir_all(path),
        2 | 3 => File::options().write(true).create(true).truncate(false).open(path).and_then(write),
        4 => File::options().write(true).open(path).and_then(|file| file.set_len(u64::from(*number) * 3)),
        5 | 6 => fs::hard_link(other, path),
        7 => symlink(format!("nowhere/{number}"), path),
        8 => fs::rename(other, path),
        9 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
        10 => fs::set_permissions(path, Permissions::from_mode(u32::from(number & 0o7777 | 0o700))),
        _ => rustix::fs::lsetxattr(path, "user.a", &number.to_be_bytes(), rustix::fs::XattrFlags::empty())
            .map_err(Into::into),
    };
}

/// All that can be seen of each path, with the first name of its inode.
fn describe(tree: &Path) -> BTreeMap<PathBuf, impl PartialEq + std::fmt::Debug> {
    let (mut found, mut first_names, mut ahead) = (BTreeMap::new(), BTreeMap::new(), vec![PathBuf::new()]);
    while let Some(name) = ahead.pop() {
        let (path, status) = (tree.join(&name), tree.join(&name).symlink_metadata().unwrap());
        if status.is_dir() {
            ahead.extend(fs::read_dir(&path).unwrap().map(|entry| name.join(entry.unwrap().file_name())));
            ahead.sort();
        }
        let attributes = File::open(&path).ok().map(|file| attributes::read(file).unwrap());
        let content = (fs::read(&path).ok(), fs::read_link(&path).ok(), attributes);
        let first = first_names.entry(status.ino()).or_insert(name.clone()).clone();
        found.insert(name, (status.mode(), status.modified().unwrap(), content, first));
    }
    found
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn each_layer_makes_the_first_tree_the_same_as_the_second(
        rounds in prop::collection::vec(
            prop::collection::vec((0..12_u8, r"(a|b|\.wh\.a)(/[ab\n]){0,2}", "[ab](/[ab]){0,1}", any::<u16>()), 0..25),
            1..4,
        ),
    ) {
        let root = TestRoot::new();
        let ([before, after], mut layers) = (root.trees(), Vec::new());
        for changes in rounds {
            changes.iter().for_each(|one| change(&after, one));
            let layer = root.pack(u64::MAX).unwrap();
            replay(&before, layer.as_slice()).unwrap();
            prop_assert!(describe(&before) == describe(&after));
            layers.extend(layer);
        }
        let afresh = tempfile::tempdir().unwrap();
        replay(afresh.path(), layers.as_slice()).unwrap();
        prop_assert!(describe(afresh.path()) == describe(&after));
    }
}

#[test]
fn a_layer_holds_only_the_blocks_that_changed_and_no_holes() {
    let root = TestRoot::new();
    let [before, after] = root.trees();
    let file = File::create(after.join("large")).unwrap();
    file.set_len(1 << 40).unwrap();
    file.write_all_at(&vec![1; 1 << 20], 1 << 30).unwrap();
    replay(&before, root.pack(1_100_000).unwrap().as_slice()).unwrap();

    file.write_all_at(&[2], 1 << 30).unwrap();
    assert!(root.pack(70_000).is_ok());
    assert!(root.pack(60_000).unwrap_err().message.starts_with("cannot store /large"));
}

#[test]
fn a_layer_that_is_cut_short_anywhere_is_refused() {
    let root = TestRoot::new();
    fs::write(root.trees()[1].join("file"), "text").unwrap();
    let layer = root.pack(u64::MAX).unwrap();
    for length in 1..layer.len() - 1 {
        assert!(replay(tempfile::tempdir().unwrap().path(), &layer[..length]).is_err(), "{length}");
    }
}

/// These bytes are in buckets.
#[test]
fn the_first_form_of_each_step_is_still_read() {
    let (tree, uid, gid) =
        (tempfile::tempdir().unwrap(), rustix::process::geteuid(), rustix::process::getegid());
    let rights =
        |mode| format!(r#"{{"mode":{mode},"uid":{},"gid":{},"modified":[7,8]}}"#, uid.as_raw(), gid.as_raw());
    let [directory, file, link, pipe] = [0o40750, 0o100640, 0o120777, 0o10600].map(rights);
    let layer = format!(
        r#"{{"Enter":"d"}}
{{"Open":{{"name":"f","kept":false,"size":3}}}}
{{"Write":{{"offset":1,"length":2}}}}
hi{{"Close":{file}}}
{{"Leave":{directory}}}
{{"Link":{{"name":"l","to":["d","f"]}}}}
{{"Symlink":{{"name":"s","target":"l","rights":{link}}}}}
{{"Special":{{"name":"p","rights":{pipe}}}}}
{{"Remove":"d"}}
{{"Leave":{directory}}}
"#
    );
    replay(tree.path(), layer.as_bytes()).unwrap();
    let status =
        |name| tree.path().join(name).metadata().map(|status| (status.mode(), status.mtime_nsec())).ok();
    assert_eq!(fs::read(tree.path().join("s")).unwrap(), b"\0hi");
    assert_eq!(["l", "p", "d"].map(status), [Some((0o100640, 8)), Some((0o10600, 8)), None]);
}
