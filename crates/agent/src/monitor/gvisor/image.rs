//! The file that holds saved memory: named entries, encrypted with AES-256-GCM in pieces.
//!
//! ```text
//! length of the table (4 bytes) │ table: each entry's name and size, as JSON │ each entry's pieces
//! ```
//!
//! A piece's nonce is its place in the file, and the key serves no other file. So no piece can be changed, moved
//! or left out unnoticed, and several threads can work on one entry. Stored files must stay readable.

use std::collections::BTreeMap;
use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, thread};

use forkyard_protocol::memory::MemoryKey;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

const TAG_BYTES: usize = 16;
/// With its tag a piece fills whole pages, and still fits the processor's cache.
const PIECE_BYTES: usize = (512 << 10) - TAG_BYTES;
const PAGE_BYTES: u64 = 4096;
const TABLE_POSITION: u64 = 4;
const MAX_THREADS: usize = 4;

pub struct MemoryImage {
    file: File,
    key: LessSafeKey,
    entries: BTreeMap<String, Extent>,
}

#[derive(Clone, Copy)]
struct Extent {
    position: u64,
    /// Without its tags.
    size: u64,
}

impl MemoryImage {
    /// Gives the file's size.
    pub fn write(file: File, key: &MemoryKey, sources: &BTreeMap<String, File>) -> io::Result<u64> {
        let sizes = sources.iter().map(|(name, source)| Ok((name.clone(), source.metadata()?.len())));
        let sizes = sizes.collect::<io::Result<BTreeMap<_, _>>>()?;
        let mut table = serde_json::to_vec(&sizes)?;
        table.extend([0; TAG_BYTES]);
        let length = u32::try_from(table.len()).map_err(io::Error::other)?;
        let image = Self { file, key: cipher(key)?, entries: lay_out(length, sizes) };
        image.file.write_all_at(&length.to_be_bytes(), 0)?;
        image.write_piece(TABLE_POSITION, &mut table)?;
        for (name, source) in sources {
            image.for_each_piece(name, |position, offset, piece| {
                let plain = piece.len() - TAG_BYTES;
                source.read_exact_at(&mut piece[..plain], offset)?;
                image.write_piece(position, piece)
            })?;
        }
        Ok(image.file.metadata()?.len())
    }

    pub fn open(file: File, key: &MemoryKey) -> io::Result<Self> {
        let mut length = [0; 4];
        file.read_exact_at(&mut length, 0).map_err(damaged_if_short)?;
        let length = u32::from_be_bytes(length);
        let mut image = Self { file, key: cipher(key)?, entries: BTreeMap::new() };
        let mut table = vec![0; PIECE_BYTES.min(length as usize)];
        image.entries =
            lay_out(length, serde_json::from_slice(image.read_piece(TABLE_POSITION, &mut table)?)?);
        Ok(image)
    }

    /// The rest of each name that begins with `prefix`, in order.
    pub fn names<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.entries.keys().filter_map(move |name| name.strip_prefix(prefix))
    }

    pub fn extract(&self, name: &str, target: &File) -> io::Result<()> {
        self.for_each_piece(name, |position, offset, piece| {
            target.write_all_at(self.read_piece(position, piece)?, offset)
        })
    }

    /// Whether the entry holds the same bytes as `other`.
    pub fn equals(&self, name: &str, other: &File) -> io::Result<bool> {
        if self.extent(name)?.size != other.metadata()?.len() {
            return Ok(false);
        }
        let differences = AtomicU64::new(0);
        self.for_each_piece(name, |position, offset, piece| {
            let ours = self.read_piece(position, piece)?;
            let mut theirs = vec![0; ours.len()];
            other.read_exact_at(&mut theirs, offset)?;
            differences.fetch_add(u64::from(ours != theirs), Ordering::Relaxed);
            Ok(())
        })?;
        Ok(differences.into_inner() == 0)
    }

    fn extent(&self, name: &str) -> io::Result<Extent> {
        self.entries
            .get(name)
            .copied()
            .ok_or_else(|| io::Error::other(format!("the saved memory has no {name}")))
    }

    /// `work` is given a piece's place in the file and in the entry, and room for it with its tag.
    fn for_each_piece(
        &self,
        name: &str,
        work: impl Fn(u64, u64, &mut [u8]) -> io::Result<()> + Sync,
    ) -> io::Result<()> {
        let (Extent { position, size }, next) = (self.extent(name)?, AtomicU64::new(0));
        let worker = || {
            let mut buffer = vec![0; PIECE_BYTES + TAG_BYTES];
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let offset = index * PIECE_BYTES as u64;
                let length = usize::try_from(size.saturating_sub(offset))
                    .map_or(PIECE_BYTES, |left| left.min(PIECE_BYTES));
                if length == 0 {
                    return Ok(());
                }
                work(
                    position + offset + index * TAG_BYTES as u64,
                    offset,
                    &mut buffer[..length + TAG_BYTES],
                )?;
            }
        };
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        thread::scope(|scope| {
            // If a thread cannot be had, the others do its part.
            let helpers: Vec<_> =
                (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, worker)).collect();
            let own = worker();
            helpers
                .into_iter()
                .try_for_each(|helper| helper.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())))
                .and(own)
        })
    }

    /// `piece` ends with room for the tag.
    fn write_piece(&self, position: u64, piece: &mut [u8]) -> io::Result<()> {
        let (plain, room) = piece.split_at_mut(piece.len() - TAG_BYTES);
        let tag = self.key.seal_in_place_separate_tag(nonce(position), Aad::empty(), plain);
        room.copy_from_slice(tag.or(Err(io::ErrorKind::InvalidInput))?.as_ref());
        self.file.write_all_at(piece, position)
    }

    fn read_piece<'a>(&self, position: u64, piece: &'a mut [u8]) -> io::Result<&'a [u8]> {
        self.file.read_exact_at(piece, position).map_err(damaged_if_short)?;
        Ok(self.key.open_in_place(nonce(position), Aad::empty(), piece).map_err(|_| damaged())?)
    }
}

fn lay_out(table_length: u32, sizes: BTreeMap<String, u64>) -> BTreeMap<String, Extent> {
    let mut end = TABLE_POSITION + u64::from(table_length);
    let place = |(name, size): (String, u64)| {
        let position = end.next_multiple_of(PAGE_BYTES);
        end = position + size + size.div_ceil(PIECE_BYTES as u64) * TAG_BYTES as u64;
        (name, Extent { position, size })
    };
    sizes.into_iter().map(place).collect()
}

fn cipher(key: &MemoryKey) -> io::Result<LessSafeKey> {
    Ok(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key.0).or(Err(io::ErrorKind::InvalidInput))?))
}

fn nonce(position: u64) -> Nonce {
    let mut bytes = [0; NONCE_LEN];
    bytes[..8].copy_from_slice(&position.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the saved memory is damaged")
}

fn damaged_if_short(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::UnexpectedEof { damaged() } else { error }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: MemoryKey = MemoryKey([7; 32]);
    const SIZES: [usize; 6] = [0, 1, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 3 * PIECE_BYTES + 5];

    fn file_of(size: usize) -> File {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&b"a secret ".repeat(size / 9 + 1)[..size], 0).unwrap();
        file
    }

    fn written() -> File {
        let (file, sources) =
            (tempfile::tempfile().unwrap(), SIZES.map(|size| (size.to_string(), file_of(size))));
        MemoryImage::write(file.try_clone().unwrap(), &KEY, &sources.into()).unwrap();
        file
    }

    fn contents(file: &File) -> Vec<u8> {
        let mut bytes = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
    }

    fn read_all(file: File, key: &MemoryKey) -> io::Result<()> {
        let image = MemoryImage::open(file, key)?;
        image.names("").try_for_each(|name| image.extract(name, &tempfile::tempfile()?))
    }

    #[test]
    fn entries_of_every_size_read_back_and_none_is_in_the_clear() {
        assert_eq!(memchr::memmem::find(&contents(&written()), b"a secret"), None);
        let image = MemoryImage::open(written(), &KEY).unwrap();
        for size in SIZES {
            let (name, copy) = (size.to_string(), tempfile::tempfile().unwrap());
            image.extract(&name, &copy).unwrap();
            assert!(contents(&copy) == contents(&file_of(size)));
            assert!(image.equals(&name, &copy).unwrap());
            copy.write_all_at(b"!", size as u64 / 2).unwrap();
            assert!(!image.equals(&name, &copy).unwrap());
        }
    }

    #[test]
    fn another_key_and_a_changed_moved_or_missing_piece_are_refused() {
        let Extent { position, .. } =
            MemoryImage::open(written(), &KEY).unwrap().entries[&SIZES[5].to_string()];
        let piece = PIECE_BYTES + TAG_BYTES;
        let first = contents(&written())[position.try_into().unwrap()..][..piece].to_vec();
        let harms: [&dyn Fn(&File) -> _; 5] = [
            &|file| file.write_all_at(&[1], 2),
            &|file| file.write_all_at(&[!first[0]], position),
            &|file| file.write_all_at(&first, position + piece as u64),
            &|file| file.set_len(file.metadata()?.len() - 1),
            &|file| file.set_len(0),
        ];
        for harm in harms {
            let file = written();
            harm(&file).unwrap();
            assert_eq!(read_all(file, &KEY).unwrap_err().to_string(), "the saved memory is damaged");
        }
        assert!(read_all(written(), &MemoryKey([8; 32])).is_err());
    }
}
