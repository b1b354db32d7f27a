//! The preloads that the binary carries, and their place on disk.
//!
//! They live in the user's cache, because nothing is left to remove a temporary directory once `wrap` has
//! become the program, whose children may start at any later time.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use include_dir::{Dir, include_dir};
use url::Url;

use crate::os::files::{CACHE_VARIABLE, cache, create_private, resolve_private};
use crate::os::process::PATH_LIST_SEPARATOR;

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
            format!("could not keep files in {} ({CACHE_VARIABLE} chooses the place)", directory.display())
        })
    }

    fn unpack_into(directory: &Path, files: &[(PathBuf, &[u8])]) -> anyhow::Result<Self> {
        create_private(directory)?;
        // Whoever can replace the preloads can run code as this user, with the key.
        let directory = resolve_private(directory)?;
        let (separator, its_name) = PATH_LIST_SEPARATOR;
        ensure!(
            !directory.to_string_lossy().contains(separator),
            "PYTHONPATH cannot hold a path with a {its_name}"
        );
        for (path, contents) in files {
            restore(&directory.join(path), contents)?;
        }
        let node = Url::from_file_path(directory.join("node/register.js")).expect("the path is absolute");
        Ok(Self { node, python: directory.join("python") })
    }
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
