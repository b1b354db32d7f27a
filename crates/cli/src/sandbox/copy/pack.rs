//! Packs files of this machine for a sandbox. Links beneath the source stay links, so that what they lead to
//! stays here.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Component, Path};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::CopyStats;
use crate::os::files::{guest_mode, local_path};
use crate::unix_path::UnixPath;

/// Packs `source` under `name`, or its contents alone if that is empty.
pub fn pack(
    source: &Path,
    name: &UnixPath,
    output: impl Write,
    stats: CopyStats,
) -> anyhow::Result<CopyStats> {
    let metadata = fs::metadata(source)?;
    ensure!(
        metadata.is_file() || metadata.is_dir(),
        "it is not a file or a folder; `forkyard exec` takes a stream"
    );
    // The `tar` crate reads a member's name as a path of this system.
    let name = local_path(name).with_context(|| format!("this system cannot name a file {name}"))?;
    let mut gzip = GzEncoder::new(output, Compression::fast());
    let mut writer = ArchiveWriter { tar: Builder::new(&mut gzip), stats };
    if let Err(error) = writer.add(source, &Path::new(".").join(name), &metadata) {
        // A dropped builder ends its archive with zeros, which could pass for the rest of a file.
        std::mem::forget(writer.tar);
        return Err(error);
    }
    writer.tar.into_inner()?.try_finish()?;
    Ok(writer.stats)
}

struct ArchiveWriter<W: Write> {
    tar: Builder<W>,
    stats: CopyStats,
}

impl<W: Write> ArchiveWriter<W> {
    fn add(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> anyhow::Result<()> {
        let failed = || format!("could not read {}", path.display());
        self.add_alone(path, name, metadata).with_context(failed)?;
        if metadata.is_dir() {
            for entry in fs::read_dir(path).with_context(failed)? {
                let entry = entry.with_context(failed)?;
                self.add(
                    &entry.path(),
                    &name.join(entry.file_name()),
                    &entry.metadata().with_context(failed)?,
                )?;
            }
        }
        Ok(())
    }

    fn add_alone(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> anyhow::Result<()> {
        let mut header = Header::new_gnu();
        header.set_mode(guest_mode(path, metadata)?);
        header.set_size(0);
        if metadata.is_dir() {
            header.set_entry_type(EntryType::Directory);
            self.tar.append_data(&mut header, name, io::empty())?;
        } else if metadata.is_symlink() {
            let target = fs::read_link(path)?;
            if let Some(Component::Prefix(_)) = target.components().next() {
                self.stats.skip(&UnixPath::from_local(path), "it is a link to a place on a Windows drive");
            } else {
                header.set_entry_type(EntryType::Symlink);
                self.tar.append_link(&mut header, name, target)?;
            }
        } else if metadata.is_file() {
            header.set_size(metadata.len());
            let content = ExactReader(File::open(path)?.take(metadata.len()));
            self.tar.append_data(&mut header, name, self.stats.bar.wrap_read(content))?;
            self.stats.count(metadata.len());
        } else {
            self.stats.skip(&UnixPath::from_local(path), "it is not a file, a folder or a link");
        }
        Ok(())
    }
}

/// As many bytes as a header has promised.
struct ExactReader(io::Take<File>);

impl Read for ExactReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => {
                Err(io::Error::other("it shrank while it was read"))
            }
            count => Ok(count),
        }
    }
}
