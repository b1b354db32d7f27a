//! Which migrations a database still needs.

use aws_lc_rs::digest::{SHA384, digest};

use crate::Error;

/// Lists files of `migrations/`. The first is version 1.
macro_rules! migrations {
    ($($name:literal),* $(,)?) => {
        [$(Migration { name: $name, sql: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations/", $name, ".sql")) }),*]
    };
}
pub(crate) use migrations;

pub(crate) struct Migration {
    pub name: &'static str,
    pub sql: &'static str,
}

pub(crate) struct Applied {
    pub version: i64,
    pub success: bool,
    pub checksum: Vec<u8>,
}

impl Migration {
    pub fn checksum(&self) -> Vec<u8> {
        digest(&SHA384, self.sql.as_bytes()).as_ref().to_vec()
    }
}

/// Those that follow `history`, with their versions. Refuses a history that is not a beginning of `all`.
pub(crate) fn due(all: &[Migration], history: Vec<Applied>) -> Result<Vec<(i64, &Migration)>, Error> {
    let mut known = (1..).zip(all);
    for applied in history {
        let (version, migration) = known.next().ok_or(Error::Newer(applied.version))?;
        if applied.version != version || !applied.success || applied.checksum != migration.checksum() {
            return Err(Error::Diverged(version));
        }
    }
    Ok(known.collect())
}
