//! Records and their migrations: the only source of truth about what exists.
//!
//! A record is stored whole as JSON, beside the columns that queries need. So a field may be added
//! with a default, but none may be renamed or retyped without a migration.

mod access;
mod audit;
mod batch;
mod command;
mod drive;
mod egress;
mod event;
mod image;
mod intervention;
mod page;
mod preview;
mod pull;
mod receipt;
mod sandbox;
mod seal;
mod select;
mod session;
mod snapshot;
mod sqlite;
mod statement;
mod template;
mod webhook;

use std::path::Path;
use std::sync::Arc;

pub use access::{Aliases, KeyRecord, Project, TeamRecord};
pub use audit::AuditRecord;
pub use batch::{Batch, Durability, Record};
pub use command::{CommandRecord, Ending, Evidence, Reading};
pub use drive::{Account, Attachment, DriveRecord, Mounts};
pub use egress::{AuthorityRecord, CeilingRecord, SecretRecord, SigningKeyRecord};
pub use event::EventFilter;
pub use image::{Charge, ImageName, ImageRecord};
pub use intervention::{Act, Found, Intervention};
pub use page::{History, Page, PageRequest};
pub use preview::PreviewRecord;
pub use pull::{LoginRecord, PulledImage};
pub use receipt::{Effect, Receipt};
pub use sandbox::{Lineage, Machine, SandboxRecord, Settings, Totals};
pub use seal::{Sealed, Sealer};
pub use session::{Keep, SessionRecord, Stop, Stopped};
pub use snapshot::{Pin, SnapshotRecord};
pub use sqlite::Fault;
pub use template::TemplateRecord;
pub use webhook::{DeliveryRecord, WebhookRecord};

use crate::event::Bells;
use crate::sqlite::Database;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not open the database")]
    Open(#[source] Fault),
    #[error("the database has schema version {0}, which is newer than this release; upgrade Forkyard")]
    Newer(i64),
    #[error("the database's migration {0} is not the one that this release has")]
    Diverged(i64),
    #[error("could not migrate the database")]
    Migrate(#[source] Fault),
    #[error("could not read from {table}")]
    Read { table: &'static str, source: Fault },
    #[error("could not write to the database")]
    Write(#[source] Fault),
    #[error("a record in {table} is unreadable")]
    Decode { table: &'static str, source: serde_json::Error },
    #[error("the cursor is not one that this list gave out")]
    Cursor,
    #[error("could not load the sealing key")]
    SealingKey(#[source] std::io::Error),
    #[error("a sealed value does not open with this server's sealing key")]
    Unseal,
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Open(cause) | Self::Write(cause) if cause.is_disk_full())
    }
}

#[derive(Debug)]
pub struct Store {
    database: Database,
    bells: Arc<Bells>,
}

impl Store {
    /// Opens or creates the database, and brings its schema up to date.
    pub async fn open(file: &Path) -> Result<Self, Error> {
        Ok(Self { database: Database::open(file).await?, bells: Arc::default() })
    }

    /// Sets room aside for when the disk is full, if it has run low. Call it before adding records.
    pub async fn renew_spare(&self) -> Result<(), Error> {
        self.database.renew_spare().await.map_err(Error::Write)
    }
}
