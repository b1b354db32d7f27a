//! Takes candidates from a btrfs send stream, version 1.
//!
//! The stream's paths are those of a replay in progress: a directory may still have its old name, or a
//! temporary one. But any such name lies at or beneath one end of a rename, and both ends are taken whole.
//! So no command needs to be replayed.

use std::io::Read;

use forkyard_protocol::MAX_PATH_BYTES;

use super::candidates::Candidates;

/// With this many, comparing all that the layers hold is no slower.
const MAX_NODES: usize = 500_000;
const MAX_COMMAND_BYTES: u32 = 64 * 1024;

const HEADER: &[u8; 17] = b"btrfs-stream\0\x01\0\0\0";

mod command {
    pub const SNAPSHOT: u16 = 2;
    pub const LINK: u16 = 10;
    pub const SET_XATTR: u16 = 13;
    pub const REMOVE_XATTR: u16 = 14;
    pub const WRITE: u16 = 15;
    pub const UTIMES: u16 = 20;
    pub const END: u16 = 21;
    pub const UPDATE_EXTENT: u16 = 22;
}

mod attribute {
    pub const XATTR_NAME: u16 = 13;
    pub const PATH: u16 = 15;
    pub const PATH_TO: u16 = 16;
    pub const PATH_LINK: u16 = 17;
}

/// These decide which of the image's directories shows through one of the layer's.
const STEERING_ATTRIBUTES: [&[u8]; 2] = [b"trusted.overlay.opaque", b"trusted.overlay.redirect"];

/// Gives `None` for a stream that is empty, cut short, malformed or too long to be of use.
/// `within` is the directory that holds the layer, unless the whole snapshot is one.
pub fn candidates(mut stream: impl Read, within: Option<&str>) -> Option<Candidates> {
    take(&mut stream).filter(|header| header == HEADER)?;
    let (mut candidates, mut nodes, mut body) = (Candidates::ITSELF, 0, Vec::new());
    while nodes <= MAX_NODES {
        let length =
            take(&mut stream).map(u32::from_le_bytes).filter(|length| *length <= MAX_COMMAND_BYTES)?;
        let command = u16::from_le_bytes(take(&mut stream)?);
        let _checksum: [u8; 4] = take(&mut stream)?;
        body.resize(length as usize, 0);
        stream.read_exact(&mut body).ok()?;
        match command {
            command::END => return Some(candidates),
            command::SNAPSHOT => {}
            _ => nodes += note(&mut candidates, command, &attributes(&body)?, within)?,
        }
    }
    None
}

/// Adds the paths that a command touches, and says how many nodes that took.
fn note(
    candidates: &mut Candidates,
    command: u16,
    attributes: &[(u16, &[u8])],
    within: Option<&str>,
) -> Option<usize> {
    let whole = match command {
        command::SET_XATTR | command::REMOVE_XATTR => {
            STEERING_ATTRIBUTES.iter().any(|name| attributes.contains(&(attribute::XATTR_NAME, name)))
        }
        // These change an inode's data, size, mode, owner or times.
        command::WRITE..=command::UTIMES | command::UPDATE_EXTENT => false,
        _ => true,
    };
    let mut nodes = 0;
    for &(kind, path) in attributes {
        let whole = match (kind, command) {
            (attribute::PATH | attribute::PATH_TO, _) => whole,
            (attribute::PATH_LINK, command::LINK) => false,
            _ => continue,
        };
        if path.len() > MAX_PATH_BYTES {
            return None;
        }
        let mut names = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
        if within.is_none_or(|layer| names.next() == Some(layer.as_bytes())) {
            nodes += candidates.add(names, whole);
        }
    }
    Some(nodes)
}

fn attributes(mut body: &[u8]) -> Option<Vec<(u16, &[u8])>> {
    let mut attributes = Vec::new();
    while !body.is_empty() {
        let kind = u16::from_le_bytes(take(&mut body)?);
        let length = u16::from_le_bytes(take(&mut body)?);
        attributes.push((kind, body.split_off(..usize::from(length))?));
    }
    Some(attributes)
}

fn take<const LENGTH: usize>(input: &mut impl Read) -> Option<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    input.read_exact(&mut bytes).ok().map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::attribute::*;
    use super::command::*;
    use super::*;

    const SYMLINK: u16 = 8;
    const RENAME: u16 = 9;

    fn stream(commands: &[(u16, &[(u16, &str)])]) -> Vec<u8> {
        let mut stream = HEADER.to_vec();
        for (command, attributes) in commands.iter().chain([&(END, &[][..])]) {
            let mut body = Vec::new();
            for (kind, value) in *attributes {
                body.extend([kind.to_le_bytes(), u16::try_from(value.len()).unwrap().to_le_bytes()].concat());
                body.extend(value.bytes());
            }
            stream.extend(u32::try_from(body.len()).unwrap().to_le_bytes());
            stream.extend([&command.to_le_bytes()[..], &[0; 4], &body].concat());
        }
        stream
    }

    fn candidates(stream: &[u8]) -> Option<Candidates> {
        super::candidates(stream, Some("upper"))
    }

    fn sample() -> Vec<u8> {
        stream(&[
            (SNAPSHOT, &[(PATH, "upper")]),
            (UTIMES, &[(PATH, "")]),
            (UPDATE_EXTENT, &[(PATH, "upper/old/file")]),
            (RENAME, &[(PATH, "upper/old"), (PATH_TO, "o260-7-0")]),
            (RENAME, &[(PATH, "o260-7-0"), (PATH_TO, "upper/a/new")]),
            (SET_XATTR, &[(PATH, "upper/a"), (XATTR_NAME, "trusted.overlay.impure")]),
            (REMOVE_XATTR, &[(PATH, "upper/b"), (XATTR_NAME, "trusted.overlay.opaque")]),
            (SYMLINK, &[(PATH, "work/link"), (PATH_LINK, "upper/target")]),
            (LINK, &[(PATH, "upperish"), (PATH_LINK, "upper/linked")]),
        ])
    }

    #[test]
    fn only_a_changed_name_or_a_steering_attribute_takes_a_directory_whole() {
        let mut expected = Candidates::ITSELF;
        for (path, whole) in [("old", true), ("a/new", true), ("b", true), ("linked", false)] {
            expected.add(path.split('/').map(str::as_bytes), whole);
        }
        assert_eq!(candidates(sample().as_slice()), Some(expected));
    }

    #[test]
    fn a_stream_that_is_cut_short_anywhere_is_of_no_use() {
        let sample = sample();
        assert!((0..sample.len()).all(|length| candidates(&sample[..length]).is_none()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_path_is_a_candidate_whatever_comes_before_and_after_it(
            commands in prop::collection::vec((3..=UTIMES, "upper(/[ab\n]){0,4}"), 0..12),
        ) {
            let attributes: Vec<_> = commands.iter().map(|(_, path)| [(PATH, path.as_str())]).collect();
            let encoded: Vec<_> = commands.iter().zip(&attributes).map(|((command, _), path)| (*command, &path[..])).collect();
            let found = candidates(stream(&encoded).as_slice()).unwrap();
            for (command, path) in &commands {
                let node = path.split('/').skip(1).try_fold(&found, |node, name| node.child(&name.parse().unwrap()));
                prop_assert!(node.is_some_and(|node| *command >= SET_XATTR || *node == Candidates::Whole));
            }
        }

        #[test]
        fn a_damaged_stream_is_read_to_an_end(place in any::<prop::sample::Index>(), byte in any::<u8>()) {
            let mut damaged = sample();
            let place = place.index(damaged.len());
            let changed = std::mem::replace(&mut damaged[place], byte) != byte;
            let found = candidates(damaged.as_slice());
            prop_assert!(changed || found.is_some());
            prop_assert!(!changed || place >= HEADER.len() || found.is_none());
        }
    }
}
