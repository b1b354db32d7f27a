//! The preloads that the binary carries, and their place on disk.
//!
//! They live in the user's cache, because nothing is left to remove a temporary directory once `wrap` has
//! become the program, whose children may start at any later time.

use std::env;
use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use include_dir::{Dir, include_dir};
use rustix::fs::Mode;
use rustix::process::{getegid, geteuid};
use url::Url;

static NODE_SOURCES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../clients/node/src");

/// A module of the Python package, under another name so as not to hide an installed `forkyard`.
macro_rules! python_module {
    ($name:literal) => {
        (
            concat!("python/_forkyard_wrap/", $name),
            include_str!(concat!("../../../../clients/python/src/forkyard/", $name)),
        )
    };
}

const OTHER_FILES: [(&str, &str); 7] = [
    ("node/package.json", r#"{ "type": "module" }"#),
    ("python/sitecustomize.py", include_str!("sitecustomize.py")),
    ("python/_forkyard_wrap/__init__.py", ""),
    python_module!("_imports.py"),
    python_module!("_redirect.py"),
    python_module!("_settings.py"),
    python_module!("register.py"),
];

pub struct Preloads {
    /// For Node's `--import`.
    pub node: Url,
    /// For `PYTHONPATH`.
    pub python: PathBuf,
}

impl Preloads {
    pub fn unpack() -> anyhow::Result<Self> {
        let node = NODE_SOURCES.files().map(|file| (Path::new("node").join(file.path()), file.contents()));
        let others = OTHER_FILES.map(|(path, text)| (PathBuf::from(path), text.as_bytes()));
        let files: Vec<_> = node.chain(others).collect();
        // Programs that another release started keep their own files.
        let version = BuildHasherDefault::<DefaultHasher>::new().hash_one(&files);
        let directory = cache()?.join(format!("forkyard/wrap-{version:016x}"));
        Self::unpack_into(&directory, &files).with_context(|| {
            format!("could not keep files in {} (XDG_CACHE_HOME chooses the place)", directory.display())
        })
    }

    fn unpack_into(directory: &Path, files: &[(PathBuf, &[u8])]) -> anyhow::Result<Self> {
        create_private(directory)?;
        let directory = directory.canonicalize()?;
        directory.ancestors().try_for_each(ensure_safe)?;
        let metadata = directory.metadata()?;
        ensure!(metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o077 == 0, "it is not private");
        ensure!(!directory.to_string_lossy().contains(':'), "PYTHONPATH cannot hold a path with a colon");
        for (path, contents) in files {
            restore(&directory.join(path), contents)?;
        }
        let node = Url::from_file_path(directory.join("node/register.js")).expect("the path is absolute");
        Ok(Self { node, python: directory.join("python") })
    }
}

fn cache() -> anyhow::Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")
}

fn create_private(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// Whoever can replace a directory on the way to the preloads can run code as this user, with the key.
fn ensure_safe(directory: &Path) -> anyhow::Result<()> {
    let metadata = directory.symlink_metadata()?;
    let (user, shown) = (geteuid().as_raw(), directory.display());
    ensure!([0, user].contains(&metadata.uid()), "{shown} belongs to another user");
    // Distributions that give each user a group of the same number also make directories writable by it.
    let own_group = metadata.gid() == user && getegid().as_raw() == user;
    let others = if own_group { Mode::WOTH } else { Mode::WOTH | Mode::WGRP };
    let mode = Mode::from_raw_mode(metadata.mode());
    ensure!(mode.contains(Mode::SVTX) || !mode.intersects(others), "other users can write to {shown}");
    Ok(())
}

/// Writes a file that is missing or damaged, in one step, since other programs may be reading it.
fn restore(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|found| found == contents) {
        return Ok(());
    }
    let directory = path.parent().expect("each file is in a directory");
    create_private(directory)?;
    let mut temporary = tempfile::NamedTempFile::new_in(directory)?;
    temporary.write_all(contents)?;
    temporary.persist(path)?;
    Ok(())
}
