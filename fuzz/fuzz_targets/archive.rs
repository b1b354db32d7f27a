//! A tar archive, plain or gzipped: an upload, a source or an image's layer.

#![no_main]

#[path = "../../crates/agent/src/archive/mod.rs"]
mod archive;
#[path = "../../crates/agent/src/refusal.rs"]
mod refusal;

use std::io::BufRead;
use std::path::{Component, Path};

use archive::{Archive, Kind, gunzip};
use tar::Header;

const MAX_BYTES: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = read(gunzip(data));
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
    let mut archive = Archive::new(input, MAX_BYTES);
    while let Some(member) = archive.next_member()? {
        assert_beneath(&member.path);
        assert!(member.mode <= 0o7777);
        let _ = (member.owner(), member.modified(), member.attributes().count());
        match &member.kind {
            Kind::HardLink(target) => assert_beneath(target),
            Kind::File { size } => {
                let mut content = Vec::new();
                archive.copy_to(&mut content, &member.path)?;
                assert!(content.len() as u64 == *size && *size <= MAX_BYTES);
            }
            _ => {}
        }
    }
    Ok(())
}

fn assert_beneath(path: &Path) {
    assert!(path.components().all(|part| matches!(part, Component::Normal(_))), "{path:?} leads out");
}
