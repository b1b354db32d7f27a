//! Packs temporary directories, and applies the result as an import does.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use rustix::fs::{CWD, Mode};

use super::*;

fn packed(root: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    layer(root, u64::MAX, &mut bytes).map(|()| bytes)
}

#[test]
fn a_layer_unpacks_to_the_tree_that_it_was_packed_from() {
    let (source, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let long = Path::new(&"d".repeat(200)).join(OsStr::from_bytes(b"line\nend\xff"));
    let untidy = format!("./a//{}/", "t".repeat(200));
    let at = |name: &str| source.path().join(name);
    fs::create_dir(at(&"d".repeat(200))).unwrap();
    fs::write(source.path().join(&long), "content").unwrap();
    for name in ["second", "third"] {
        fs::hard_link(source.path().join(&long), at(name)).unwrap();
    }
    fs::set_permissions(at("second"), Permissions::from_mode(0o4751)).unwrap();
    symlink(&untidy, at("link")).unwrap();
    rustix::fs::mkfifoat(CWD, at("fifo"), Mode::RUSR).unwrap();
    UnixListener::bind(at("socket")).unwrap();

    let bytes = packed(source.path()).unwrap();
    assert_eq!(bytes, packed(source.path()).unwrap());
    crate::tools::layer::apply(copy.path(), bytes.as_slice(), u64::MAX).unwrap();

    let status = |name| copy.path().join(name).symlink_metadata();
    assert_eq!(fs::read(copy.path().join(long)).unwrap(), b"content");
    assert_eq!(status("third").map(|file| (file.nlink(), file.mode() & 0o7777)).unwrap(), (3, 0o4751));
    assert_eq!(fs::read_link(copy.path().join("link")).unwrap().as_os_str(), untidy.as_str());
    assert!(status("fifo").unwrap().file_type().is_fifo());
    assert!(status("socket").is_err());
}

#[test]
fn a_name_that_would_be_a_whiteout_is_refused_in_a_layer_only() {
    let source = tempfile::tempdir().unwrap();
    fs::write(source.path().join(".wh.kept"), "").unwrap();
    assert!(packed(source.path()).unwrap_err().message.contains("cannot hold /.wh.kept"));
    let path = Name(source.path().as_os_str().as_bytes().to_vec());
    assert!(folder(&path, Name(b"top".to_vec()), u64::MAX, io::sink()).is_ok());
}

#[test]
fn a_sparse_file_past_the_limit_is_refused_before_it_is_read() {
    let root = tempfile::tempdir().unwrap();
    std::fs::File::create(root.path().join("holes")).unwrap().set_len(1 << 40).unwrap();
    let refusal = layer(root.path(), 1 << 30, io::sink()).unwrap_err();
    assert_eq!(refusal.kind, forkyard_protocol::agent::RefusalKind::TooLarge);
}
