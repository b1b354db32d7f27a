//! Looking into a single server's database, of any released schema, without changing it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use forkyard_protocol::keeper::VolumeId;
use rusqlite::{Connection, OpenFlags};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::sqlite::witness::{Serials, copied_serial, is_before};
use crate::sqlite::{connection, migrate};
use crate::statement::Statement;
use crate::{Error, Fault, IdentityRecord, Sealed, Sealer};

/// Each table that has a sealed value, with the value's owner and the value.
const SEALED: [(&str, &str); 6] = [
    ("sandboxes", "id, record -> 'env'"),
    ("snapshots", "project, record -> '$.machine.authority.key'"),
    ("secrets", "id, record -> 'request'"),
    ("signing_keys", "id, record -> 'key'"),
    ("registry_logins", "id, record -> 'login'"),
    ("webhooks", "id, record -> 'target'"),
];

#[derive(Debug, Default)]
pub struct Inspection {
    pub identity: Option<IdentityRecord>,
    /// Whether it lacks commits that the witness saw.
    pub is_behind: bool,
    /// The images, snapshots and drives that it promises.
    pub volumes: BTreeSet<VolumeId>,
    /// Only for a database that has no identity yet.
    pub deleted_snapshots: BTreeSet<VolumeId>,
    pub has_unfinished_sessions: bool,
    /// The newest of each kind, with its owner.
    sealed: Vec<(String, Option<Sealed>)>,
}

impl Inspection {
    pub fn of(database: &Path, witness: &File) -> Result<Self, Error> {
        let failed = |cause: std::io::Error| Error::Open(cause.into());
        let witnessed = Serials::read(witness).map_err(failed)?;
        let copied = File::open(database).and_then(|file| copied_serial(&file)).map_err(failed)?;
        let open = || -> Result<_, Fault> {
            let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            let serial = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
            Ok((connection, serial))
        };
        let (connection, serial) = open().map_err(Error::Open)?;
        let is_behind = witnessed.is_some_and(|witnessed| is_before(serial, witnessed.synced));
        if !is_behind && witnessed.is_some_and(|witnessed| is_before(copied, witnessed.copied)) {
            return Err(Error::ForeignLog);
        }
        let reader = TableReader(connection);
        if reader.has_table(migrate::HISTORY_TABLE)? {
            migrate::due(&reader.0)?;
        }
        let mut volumes = BTreeSet::new();
        volumes.extend(reader.rows::<VolumeId>("images", "json_quote(id)", "")?);
        volumes.extend(reader.rows::<VolumeId>("snapshots", "json_quote(id)", "WHERE deleted = 0")?);
        volumes.extend(reader.rows::<VolumeId>("drives", "record -> 'volume'", "")?);
        let mut sealed = Vec::new();
        for (table, columns) in SEALED {
            sealed.extend(reader.rows(
                table,
                &format!("json_array({columns})"),
                "ORDER BY rowid DESC LIMIT 1",
            )?);
        }
        let unfinished = reader.rows::<IgnoredAny>("sessions", "record", "WHERE stopped_at = 0 LIMIT 1")?;
        let identity = reader.rows("identity", "record", "")?.pop();
        let deleted = if identity.is_some() {
            Vec::new()
        } else {
            reader.rows("snapshots", "json_quote(id)", "WHERE deleted = 1")?
        };
        Ok(Self {
            identity,
            is_behind,
            volumes,
            deleted_snapshots: deleted.into_iter().collect(),
            has_unfinished_sessions: !unfinished.is_empty(),
            sealed,
        })
    }

    /// Whether something is sealed, and not under this key.
    pub fn refutes(&self, sealer: &Sealer) -> bool {
        let open = |(owner, sealed): &(String, Option<Sealed>)| {
            Some(sealer.unseal::<IgnoredAny>(owner, sealed.as_ref()?).is_ok())
        };
        self.sealed.iter().filter_map(open).max() == Some(false)
    }
}

struct TableReader(Connection);

impl TableReader {
    fn has_table(&self, table: &'static str) -> Result<bool, Error> {
        self.0.table_exists(None, table).map_err(|cause| Error::Read { table, source: cause.into() })
    }

    /// `json` is an expression. A table that the schema does not have yet has no rows.
    fn rows<T: DeserializeOwned>(
        &self,
        table: &'static str,
        json: &str,
        clauses: &str,
    ) -> Result<Vec<T>, Error> {
        if !self.has_table(table)? {
            return Ok(Vec::new());
        }
        let query = Statement { sql: format!("SELECT {json} FROM {table} {clauses}"), values: Vec::new() };
        connection::query(&self.0, table, &query, |row| row.record(0))
    }
}
