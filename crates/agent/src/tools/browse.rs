//! Lists, reads and packs the files of a view. The view is the root, so every link resolves within it.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use forkyard_protocol::Name;
use forkyard_protocol::agent::RefusalKind;
use forkyard_protocol::inspect::{Browse, Listed, MAX_FRAME_BYTES, ReportEnd};

use super::frames::ReportWriter;
use super::pack;
use super::tree::{TreeDirectory, cannot_do};
use crate::refusal::{Result, cannot, refuse};
use crate::root::GuestRoot;
use crate::users::GuestUser;

pub fn answer(question: Browse, output: &mut impl Write) -> Result<ReportEnd> {
    match question {
        Browse::List(path) => {
            find(&path)?;
            return list(&path, output).map_err(cannot_do("list", &path));
        }
        Browse::Read { path, max_bytes } => read(&path, max_bytes, output)?,
        Browse::Archive { path, max_bytes } => archive(&path, max_bytes, output)?,
        Browse::Layer { max_bytes } => pack::layer(Path::new("/"), max_bytes, output)?,
        Browse::Home { user } => {
            home(&user, output).map_err(|cause| cannot(RefusalKind::File, "find a home directory", cause))?;
        }
    }
    Ok(ReportEnd::default())
}

fn home(user: &str, output: &mut impl Write) -> io::Result<()> {
    let user = GuestUser::find(&GuestRoot::at(Path::new("/"))?, user);
    output.write_all(user.map(|user| user.home).unwrap_or_default().as_bytes())
}

/// Follows every link on the way, and opens nothing.
fn find(path: &Name) -> Result<fs::Metadata> {
    fs::metadata(path.as_path()).map_err(|cause| {
        let missing = matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
        let kind = if missing { RefusalKind::FileNotFound } else { RefusalKind::File };
        cannot(kind, format_args!("find {path}"), cause)
    })
}

fn list(path: &Name, output: impl Write) -> io::Result<ReportEnd> {
    let directory = TreeDirectory::open(path.as_path())?;
    let mut report = ReportWriter::new(output);
    for name in directory.names()?.into_keys() {
        let Some(status) = directory.status(&name)? else { continue };
        let entry = directory.describe(&name, &status)?;
        report.add(&Listed { name, entry, modified_ms: status.modified_ms() })?;
        if report.has_overflowed() {
            break;
        }
    }
    Ok(ReportEnd { truncated: report.has_overflowed() })
}

fn read(path: &Name, max_bytes: u64, output: &mut impl Write) -> Result<()> {
    let status = find(path)?;
    if !status.is_file() {
        let fault = if status.is_dir() { "Is a directory" } else { "Not a regular file" };
        return Err(refuse(RefusalKind::File, format_args!("cannot read {path}: {fault}")));
    }
    if status.len() > max_bytes {
        return Err(refuse(RefusalKind::TooLarge, format_args!("{path} is larger than {max_bytes} bytes")));
    }
    let file = File::open(path.as_path()).map_err(cannot_do("read", path))?;
    io::copy(&mut BufReader::with_capacity(MAX_FRAME_BYTES, file), output)
        .map_err(cannot_do("read", path))?;
    Ok(())
}

fn archive(path: &Name, max_bytes: u64, output: impl Write) -> Result<()> {
    find(path)?;
    let real = fs::canonicalize(path.as_path()).map_err(cannot_do("find", path))?;
    // What a link leads to goes by the link's name, which is the one that was asked for.
    let top = path.as_path().file_name().or(real.file_name()).map_or(&b"."[..], OsStrExt::as_bytes);
    let top = Name(top.to_vec());
    let mut gzip = GzEncoder::new(output, Compression::fast());
    pack::folder(&Name(real.into_os_string().into_vec()), top, max_bytes, &mut gzip)?;
    gzip.try_finish().map_err(cannot_do("pack", path))
}
