//! Finds the files in an archive's tar, and checks them against their descriptors.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;

use crate::documents::{Descriptor, parse};
use crate::{Error, Extent, MAX_DOCUMENT_BYTES, MAX_ENTRIES, Tally};

/// What a scan may read: for each entry a header, and an extended header with a block or two of records.
const MAX_HEADER_BYTES: u64 = MAX_ENTRIES as u64 * 2048;
const CHUNK_BYTES: usize = 256 * 1024;
const COMPRESSORS: [(&[u8], &str); 3] =
    [(b"\x1f\x8b", "gzip"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"\xfd7zXZ", "xz")];

pub struct Blobs {
    file: File,
    extents: HashMap<Vec<u8>, Extent>,
    /// By offset. A manifest may name one large blob many times; it is hashed once.
    digests: HashMap<u64, String>,
}

impl Blobs {
    pub fn scan(file: File) -> Result<Self, Error> {
        let mut blobs = Self { file, extents: HashMap::new(), digests: HashMap::new() };
        if let Some(name) = blobs.compressor(0)? {
            return Err(Error::Compressed(name));
        }
        blobs.file.rewind().map_err(Error::Read)?;

        let mut links = Vec::new();
        let mut tar = tar::Archive::new(HeaderLimit { file: &blobs.file, allowance: MAX_HEADER_BYTES });
        for (count, entry) in tar.entries_with_seek().map_err(Error::Tar)?.enumerate() {
            let entry = entry.map_err(Error::Tar)?;
            if count == MAX_ENTRIES {
                return Err(Error::TooManyEntries);
            }
            let path = entry.path_bytes();
            let path = path.strip_prefix(b"./").unwrap_or(&path).to_vec();
            if entry.header().entry_type().is_file() {
                blobs.extents.insert(path, Extent { offset: entry.raw_file_position(), size: entry.size() });
            } else if let Some(target) = entry.link_name_bytes().unwrap_or_default().strip_prefix(b"../") {
                // Docker stores a repeated layer as a link into the first one's directory.
                links.push((path, target.to_vec()));
            }
        }
        for (path, target) in links {
            blobs.extents.extend(blobs.extents.get(&target).map(|extent| (path, *extent)));
        }
        Ok(blobs)
    }

    pub fn document<T: DeserializeOwned>(&mut self, descriptor: &Descriptor) -> Result<T, Error> {
        self.verify(descriptor)?;
        self.parse(&path_of(descriptor)?)
    }

    /// Locates a blob, and checks its size and digest.
    pub fn verify(&mut self, descriptor: &Descriptor) -> Result<Extent, Error> {
        let (digest, path) = (descriptor.digest()?.to_owned(), path_of(descriptor)?);
        let Ok(extent) = self.find(&path) else { return Err(Error::MissingBlob(digest)) };
        if extent.size != descriptor.size {
            return Err(Error::Size { digest, declared: descriptor.size, actual: extent.size });
        }
        if self.digest(&path)? == digest { Ok(extent) } else { Err(Error::Damaged(digest)) }
    }

    pub fn find(&self, path: &str) -> Result<Extent, Error> {
        self.extents.get(path.as_bytes()).copied().ok_or_else(|| Error::MissingBlob(path.to_owned()))
    }

    /// What the bytes at `offset` are compressed with.
    pub fn compressor(&self, offset: u64) -> Result<Option<&'static str>, Error> {
        let mut magic = [0; 8];
        self.file.read_at(&mut magic, offset).map_err(Error::Read)?;
        Ok(COMPRESSORS.iter().find(|(prefix, _)| magic.starts_with(prefix)).map(|(_, name)| *name))
    }

    pub fn digest(&mut self, path: &str) -> Result<String, Error> {
        let extent = self.find(path)?;
        if let Some(digest) = self.digests.get(&extent.offset) {
            return Ok(digest.clone());
        }
        let tally = self.tally(extent).map_err(Error::Read)?;
        if tally.size() < extent.size {
            return Err(Error::Damaged(path.to_owned()));
        }
        Ok(self.digests.entry(extent.offset).or_insert(tally.finish().digest()).clone())
    }

    pub fn parse<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let extent = self.find(path)?;
        if extent.size > MAX_DOCUMENT_BYTES {
            return Err(Error::DocumentTooLarge(path.to_owned()));
        }
        let mut json = Vec::new();
        self.open(extent).and_then(|mut blob| blob.read_to_end(&mut json)).map_err(Error::Read)?;
        parse(path, &json)
    }

    fn open(&self, extent: Extent) -> io::Result<io::Take<&File>> {
        (&self.file).seek(SeekFrom::Start(extent.offset))?;
        Ok((&self.file).take(extent.size))
    }

    fn tally(&self, extent: Extent) -> io::Result<Tally> {
        let (mut blob, mut tally) = (self.open(extent)?, Tally::default());
        let mut chunk = vec![0; CHUNK_BYTES];
        while let length @ 1.. = blob.read(&mut chunk)? {
            tally.add(&chunk[..length]);
        }
        Ok(tally)
    }
}

fn path_of(descriptor: &Descriptor) -> Result<String, Error> {
    Ok(format!("blobs/{}", descriptor.digest()?.replace(':', "/")))
}

/// Limits what the tar parser reads, since it holds a long name of any size in memory. Seeking is free.
struct HeaderLimit<'a> {
    file: &'a File,
    allowance: u64,
}

impl Read for HeaderLimit<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        let exhausted = || io::Error::other(format!("its headers exceed {MAX_HEADER_BYTES} bytes"));
        self.allowance = self.allowance.checked_sub(length as u64).ok_or_else(exhausted)?;
        Ok(length)
    }
}

impl Seek for HeaderLimit<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
