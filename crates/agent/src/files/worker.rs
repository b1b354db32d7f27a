//! The child's side of a file call.

use std::fs::{DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use forkyard_protocol::agent::{MakeDirectory, RefusalKind};
use rustix::fs::OFlags;

use super::{CHUNK_BYTES, FileJob, extract, place};
use crate::message;
use crate::refusal::{Result, cannot, cannot_file};

/// The argument that makes the agent's executable a worker.
pub const ARGUMENT: &str = "--file-worker";

pub fn run() -> io::Result<()> {
    let mut input = BufReader::with_capacity(CHUNK_BYTES, io::stdin());
    let outcome = message::read_line_blocking(&mut input).and_then(|job| match job {
        FileJob::Extract(request) => extract::extract(&request, input).map(|()| None),
        FileJob::Read(request) => open(Path::new(&request.path)).map(Some),
        FileJob::MakeDirectory(request) => make_directory(&request).map(|()| None),
    });
    message::print(&outcome.as_ref().map(drop))?;
    let Ok(Some(mut download)) = outcome else { return Ok(()) };

    // Standard output itself would search the bytes for line ends.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    io::copy(&mut download, &mut output).map(drop)
}

fn open(path: &Path) -> Result<BufReader<File>> {
    let first_chunk = place::open_regular(path, OFlags::RDONLY).and_then(|file| {
        let mut file = BufReader::with_capacity(CHUNK_BYTES, file);
        // Some files under `/proc` open and then fail to read, which can still be told in words now.
        file.fill_buf()?;
        Ok(file)
    });
    first_chunk.map_err(|error| {
        let missing = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
        let kind = if missing { RefusalKind::FileNotFound } else { RefusalKind::File };
        cannot(kind, format_args!("read {}", path.display()), error)
    })
}

fn make_directory(request: &MakeDirectory) -> Result<()> {
    let path = Path::new(&request.path);
    DirBuilder::new()
        .recursive(request.recursive)
        .create(path)
        .map_err(cannot_file("create the directory", path))
}

#[cfg(test)]
mod tests {
    use rustix::fs::{CWD, Mode};

    use super::*;

    #[test]
    fn only_regular_files_are_read_and_nothing_blocks() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        rustix::fs::mkfifoat(CWD, path("fifo"), Mode::RWXU).unwrap();
        for (name, kind, text) in [
            ("missing", RefusalKind::FileNotFound, "No such file or directory"),
            ("fifo/below", RefusalKind::FileNotFound, "Not a directory"),
            (".", RefusalKind::File, "Is a directory"),
            ("fifo", RefusalKind::File, "Not a regular file"),
            ("/dev/zero", RefusalKind::File, "Not a regular file"),
        ] {
            let refusal = open(&path(name)).unwrap_err();
            assert!(refusal.kind == kind && refusal.message.ends_with(text), "{refusal:?}");
        }
        assert!(
            io::read_to_string(open(Path::new("/proc/self/status")).unwrap()).unwrap().starts_with("Name:")
        );
    }

    #[test]
    fn only_a_recursive_call_makes_parents_or_accepts_an_existing_directory() {
        let directory = tempfile::tempdir().unwrap();
        let path = format!("{}/a/b/", directory.path().display());
        let make = |recursive| make_directory(&MakeDirectory { path: path.clone(), recursive });
        assert!(make(false).unwrap_err().message.ends_with("No such file or directory"));
        assert_eq!((make(true), make(true)), (Ok(()), Ok(())));
        assert!(make(false).unwrap_err().message.ends_with("File exists"));
    }
}
