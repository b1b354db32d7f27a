//! Finds the files in an archive's tar, and checks them against their descriptors.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use aws_lc_rs::digest::{Context, SHA256};
use serde::de::DeserializeOwned;

use crate::documents::{Descriptor, Index};
use crate::{Error, MAX_DOCUMENT_BYTES, MAX_ENTRIES};

/// What a scan may read: for each entry a header, and an extended header with a block or two of records.
const MAX_HEADER_BYTES: u64 = MAX_ENTRIES as u64 * 2048;
const CHUNK_BYTES: usize = 256 * 1024;
const COMPRESSORS: [(&[u8], &str); 3] =
    [(b"\x1f\x8b", "gzip"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"\xfd7zXZ", "xz")];

#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub size: u64,
}

pub struct Blobs {
    file: File,
    extents: HashMap<Vec<u8>, Extent>,
    /// A manifest may name one large blob many times; it is hashed once.
    verified: HashSet<String>,
}

impl Blobs {
    pub fn scan(mut file: File) -> Result<Self, Error> {
        let mut magic = [0; 8];
        file.read_at(&mut magic, 0).map_err(Error::Read)?;
        if let Some((_, name)) = COMPRESSORS.iter().find(|(prefix, _)| magic.starts_with(prefix)) {
            return Err(Error::Compressed(name));
        }
        file.rewind().map_err(Error::Read)?;

        let mut extents = HashMap::new();
        let mut tar = tar::Archive::new(Headers { file: &file, allowance: MAX_HEADER_BYTES });
        for (count, entry) in tar.entries_with_seek().map_err(Error::Tar)?.enumerate() {
            let entry = entry.map_err(Error::Tar)?;
            if count == MAX_ENTRIES {
                return Err(Error::TooManyEntries);
            }
            if entry.header().entry_type().is_file() {
                let path = entry.path_bytes();
                let extent = Extent { offset: entry.raw_file_position(), size: entry.size() };
                extents.insert(path.strip_prefix(b"./").unwrap_or(&path).to_vec(), extent);
            }
        }
        Ok(Self { file, extents, verified: HashSet::new() })
    }

    pub fn index(&self) -> Result<Index, Error> {
        match self.find("index.json") {
            Some(extent) => self.parse("index.json", extent),
            None if self.find("manifest.json").is_some() => Err(Error::Docker),
            None => Err(Error::NoIndex),
        }
    }

    pub fn document<T: DeserializeOwned>(&mut self, descriptor: &Descriptor) -> Result<T, Error> {
        let extent = self.verify(descriptor)?;
        self.parse(&format!("the blob {}", descriptor.digest), extent)
    }

    /// Locates a blob, and checks its size and digest.
    pub fn verify(&mut self, descriptor: &Descriptor) -> Result<Extent, Error> {
        let digest = descriptor.digest.clone();
        let hash = descriptor.digest.strip_prefix("sha256:").filter(|hash| hash.len() == 64);
        let Some(hash) = hash else { return Err(Error::Digest(digest)) };
        let Some(extent) = self.find(&format!("blobs/sha256/{hash}")) else {
            return Err(Error::MissingBlob(digest));
        };
        if extent.size != descriptor.size {
            return Err(Error::Size { digest, declared: descriptor.size, actual: extent.size });
        }
        if !self.verified.contains(&digest)
            && self.hash(extent).map_err(Error::Read)?.as_deref() != Some(hash)
        {
            return Err(Error::Damaged(digest));
        }
        self.verified.insert(digest);
        Ok(extent)
    }

    fn find(&self, path: &str) -> Option<Extent> {
        self.extents.get(path.as_bytes()).copied()
    }

    fn open(&self, extent: Extent) -> io::Result<io::Take<&File>> {
        (&self.file).seek(SeekFrom::Start(extent.offset))?;
        Ok((&self.file).take(extent.size))
    }

    /// The SHA-256 of an extent in hexadecimal, or `None` if the file ends within it.
    fn hash(&self, extent: Extent) -> io::Result<Option<String>> {
        let mut blob = self.open(extent)?;
        let mut context = Context::new(&SHA256);
        let mut chunk = vec![0; CHUNK_BYTES];
        while let length @ 1.. = blob.read(&mut chunk)? {
            context.update(&chunk[..length]);
        }
        Ok((blob.limit() == 0).then(|| hex::encode(context.finish())))
    }

    fn parse<T: DeserializeOwned>(&self, name: &str, extent: Extent) -> Result<T, Error> {
        if extent.size > MAX_DOCUMENT_BYTES {
            return Err(Error::DocumentTooLarge(name.to_owned()));
        }
        let mut json = Vec::new();
        self.open(extent).and_then(|mut blob| blob.read_to_end(&mut json)).map_err(Error::Read)?;
        serde_json::from_slice(&json).map_err(|cause| Error::Json { name: name.to_owned(), cause })
    }
}

/// Limits what the tar parser reads, since it holds a long name of any size in memory. Seeking is free.
struct Headers<'a> {
    file: &'a File,
    allowance: u64,
}

impl Read for Headers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        let exhausted = || io::Error::other(format!("its headers exceed {MAX_HEADER_BYTES} bytes"));
        self.allowance = self.allowance.checked_sub(length as u64).ok_or_else(exhausted)?;
        Ok(length)
    }
}

impl Seek for Headers<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
