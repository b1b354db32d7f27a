//! Keeping the server's copies of the host's files up to date.
//!
//! The paths are fixed before the keeper is started, so the server has no say in what is copied.

use std::env;
use std::fs::{self, File};

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::ServerRoot;
use crate::error::{ErrorContext, Result};

const INTERVAL: Duration = Duration::from_secs(1);

/// The C library reads these again when they change.
const RESOLVER_FILES: [&str; 4] = ["/etc/gai.conf", "/etc/host.conf", "/etc/hosts", "/etc/resolv.conf"];
/// These name the bucket's tokens, which a kubelet rotates and may let only root read.
const TOKEN_VARIABLES: [&str; 2] = ["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"];

/// A file's device, inode, size and time of change.
type FileVersion = (u64, u64, u64, i64, i64);

pub struct Mirror {
    root: ServerRoot,
    /// Each with the version that was last seen, if it existed.
    files: Vec<(PathBuf, Option<FileVersion>)>,
    next_refresh: Instant,
}

impl Mirror {
    /// The files to copy, as the server's environment has them.
    pub fn paths() -> Vec<PathBuf> {
        let tokens = TOKEN_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from);
        RESOLVER_FILES
            .map(PathBuf::from)
            .into_iter()
            .chain(tokens.filter(|path| path.is_absolute()))
            .collect()
    }

    /// Makes the first copies.
    pub fn new(root: ServerRoot, paths: Vec<PathBuf>) -> Result<Self> {
        let files = paths.into_iter().map(|path| (path, None)).collect();
        let mut mirror = Self { root, files, next_refresh: Instant::now() };
        mirror.refresh()?;
        Ok(mirror)
    }

    /// Copies what has changed, unless it has just looked. A copy that fails is tried again the next time.
    pub fn refresh(&mut self) -> Result<()> {
        if Instant::now() < self.next_refresh {
            return Ok(());
        }
        self.next_refresh = Instant::now() + INTERVAL;
        let mut outcome = Ok(());
        for (path, copied) in &mut self.files {
            let found = fs::metadata(&path).ok().filter(fs::Metadata::is_file);
            let version =
                found.map(|file| (file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
            if version != *copied {
                let renewed = match version {
                    Some(_) => File::open(&path).and_then(|source| self.root.write(path, source)).map(drop),
                    None => self.root.remove(path),
                };
                let renewed = renewed.step(format_args!("give the server {}", path.display()));
                outcome = outcome.and(renewed.map(|()| *copied = version));
            }
        }
        outcome
    }
}
