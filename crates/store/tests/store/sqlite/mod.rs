//! The store on SQLite.

#[path = "../common/mod.rs"]
mod common;
mod file;
mod upgrade;

use std::path::PathBuf;

use forkyard_store::Store;
use tempfile::TempDir;

pub type Fixture = crate::support::Fixture<Home>;

pub struct Home {
    pub file: PathBuf,
    directory: TempDir,
}

impl Fixture {
    pub async fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("records.db");
        Self::around(Store::open(&file).await.unwrap(), Home { file, directory }).await
    }
}
