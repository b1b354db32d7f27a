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
mod template;
mod webhook;
mod writer;

use std::path::{Path, PathBuf};

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::MigrateError;
use sqlx::{AnyPool, ConnectOptions};
use tokio::sync::Mutex;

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
pub use template::TemplateRecord;
pub use webhook::{DeliveryRecord, WebhookRecord};

use crate::event::Bells;
use crate::writer::Writer;

const READERS: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not open the database")]
    Open(#[source] sqlx::Error),
    #[error("the database has schema version {0}, which is newer than this release; upgrade Forkyard")]
    Newer(i64),
    #[error("could not migrate the database")]
    Migrate(#[source] MigrateError),
    #[error("could not read from {table}")]
    Read { table: &'static str, source: sqlx::Error },
    #[error("could not write to the database")]
    Write(#[source] sqlx::Error),
    #[error("a record in {table} is unreadable")]
    Decode { table: &'static str, source: serde_json::Error },
    #[error("the cursor is not one that this list gave out")]
    Cursor,
    #[error("could not load the sealing key")]
    SealingKey(#[source] std::io::Error),
    #[error("a sealed value does not open with this server's sealing key")]
    Unseal,
}

#[derive(Debug)]
pub struct Store {
    readers: AnyPool,
    /// SQLite has one writer at a time. Queueing here is fair, and quicker than its busy handler.
    writer: Mutex<Writer>,
    /// The path of SQLite's write-ahead log.
    log: PathBuf,
    bells: Bells,
}

impl Store {
    /// Opens or creates the database, and brings its schema up to date.
    pub async fn open(file: &Path) -> Result<Self, Error> {
        sqlx::any::install_default_drivers();
        let url = format!("sqlite://{}?mode=rwc", file.display());
        let options = url.parse::<AnyConnectOptions>().map_err(Error::Open)?.disable_statement_logging();
        let mut writer = Writer::connect(options.clone()).await.map_err(Error::Open)?;
        sqlx::migrate!().run(&mut writer.connection).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => Error::Newer(version),
            other => Error::Migrate(other),
        })?;
        // All are opened now and kept, so that the server's count of descriptors is steady.
        let readers = AnyPoolOptions::new()
            .min_connections(READERS)
            .max_connections(READERS)
            .max_lifetime(None)
            .idle_timeout(None)
            .test_before_acquire(false);
        let readers = readers.connect_with(options).await.map_err(Error::Open)?;
        Ok(Self { readers, writer: Mutex::new(writer), log: writer::log_of(file), bells: Bells::default() })
    }
}
