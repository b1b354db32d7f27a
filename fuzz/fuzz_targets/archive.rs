//! A tar or zip archive: an upload, a source or an image's layer.

#![no_main]

#[allow(dead_code, unused_imports, reason = "the agent uses more of it")]
#[path = "../../crates/agent/src/archive/mod.rs"]
mod archive;
#[path = "../../crates/agent/src/refusal.rs"]
mod refusal;

use std::fs::File;
use std::io::BufRead;
use std::path::{Component, Path};

use archive::{ArchiveMember, MemberKind, TarReader, decompress, zip};
use rustix::fs::{MemfdFlags, memfd_create};
use tar::Header;

const MAX_BYTES: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if zip::is_zip(data) {
        let _ = zip::read(data, empty_file(), MAX_BYTES, |member, content| {
            check(member, |file| zip::copy(content, file, &member.path))
        });
    }
    let _ = decompress(data).map(read);
    let _ = read(with_checksums(data).as_slice());
});

/// Without this, nearly every changed header would be refused for its checksum alone.
fn with_checksums(data: &[u8]) -> Vec<u8> {
    let mut data = data.to_vec();
    for block in data.chunks_exact_mut(size_of::<Header>()) {
        let mut header = Header::from_byte_slice(block).clone();
        if header.as_ustar().is_some() || header.as_gnu().is_some() {
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    data
}

fn read(input: impl BufRead) -> refusal::Result<()> {
    let mut archive = TarReader::new(input, MAX_BYTES);
    while let Some(member) = archive.next_member()? {
        check(&member, |file| archive.copy_to(file, &member.path))?;
    }
    Ok(())
}

fn check(member: &ArchiveMember, fill: impl FnOnce(&File) -> refusal::Result<()>) -> refusal::Result<()> {
    assert_beneath(&member.path);
    assert!(member.mode <= 0o7777);
    match &member.kind {
        MemberKind::HardLink(target) => assert_beneath(target),
        MemberKind::File { size } => {
            let file = empty_file();
            fill(&file)?;
            assert_eq!(file.metadata().expect("the file is open").len(), *size);
        }
        _ => {}
    }
    Ok(())
}

fn empty_file() -> File {
    memfd_create("member", MemfdFlags::CLOEXEC).expect("there is room for a file").into()
}

fn assert_beneath(path: &Path) {
    assert!(path.components().all(|part| matches!(part, Component::Normal(_))), "{path:?} leads out");
}
