//! Records and their migrations: the only source of truth about what exists.
//!
//! A record is stored whole as JSON, beside the columns that queries need. So a field may be added
//! with a default, but none may be renamed or retyped without a migration.

mod access;
mod audit;
mod batch;
mod clock;
mod cluster;
mod command;
mod database;
mod drive;
mod durability;
mod egress;
mod error;
mod event;
mod identity;
mod image;
mod inspection;
mod intervention;
mod machine;
mod migration;
mod page;
mod postgres;
mod preview;
mod prune;
mod pull;
mod receipt;
mod sandbox;
mod seal;
mod select;
mod service;
mod session;
mod snapshot;
mod sqlite;
mod start;
mod statement;
mod template;
mod usage;
mod webhook;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

pub use access::{Aliases, KeyRecord, ProjectRecord, TeamRecord};
pub use audit::AuditRecord;
pub use batch::{Batch, Record};
pub use clock::{ClockRecord, Leap};
pub use cluster::{Claim, Content, LayerRecord, NodeRecord, Notice, NoticeId, Stored};
pub use command::{CommandRecord, Ending, Evidence, OutputCut, Reading, StorageRoom};
pub use drive::{Attachment, DriveAccount, DriveRecord, Mounts, WriterRecord};
pub use durability::Durability;
pub use egress::{AuthorityRecord, CeilingRecord, SecretRecord, SigningKeyRecord};
pub use error::{Error, Fault};
pub use event::EventFilter;
pub use identity::IdentityRecord;
pub use image::{ImageCharge, ImageName, ImageRecord};
pub use inspection::Inspection;
pub use intervention::{Act, Found, Intervention};
pub use machine::Machine;
pub use page::{History, Page, PageRequest};
pub use postgres::Address;
pub use preview::PreviewRecord;
pub use pull::{LoginRecord, PulledImage};
pub use receipt::{Effect, Receipt};
pub use sandbox::{Lineage, SandboxRecord, SandboxSettings, Totals};
pub use seal::{Sealed, Sealer};
pub use service::{ServiceRecord, ServiceVersion};
pub use session::SessionRecord;
pub use snapshot::{Pin, Presets, SavedMemory, SnapshotRecord};
pub use start::StartRecord;
pub use template::TemplateRecord;
use tokio::task::{JoinError, JoinHandle};
pub use webhook::{DeliveryRecord, WebhookRecord};

use crate::database::Database;
use crate::event::Bells;

#[derive(Clone, Debug)]
pub struct Store {
    database: Arc<Database>,
    bells: Arc<Bells>,
}

impl Store {
    /// Opens or creates a single server's database, and brings its schema up to date.
    pub async fn open(file: &Path) -> Result<Self, Error> {
        Ok(Self::around(Database::Sqlite(sqlite::SqliteDatabase::open(file).await?)))
    }

    /// The same for a cluster's. Nothing can be committed before [`Self::join`].
    pub async fn connect(address: Address) -> Result<Self, Error> {
        Ok(Self::around(Database::Postgres(postgres::PostgresDatabase::open(address).await?)))
    }

    fn around(database: Database) -> Self {
        Self { database: Arc::new(database), bells: Arc::default() }
    }

    /// From now on, notes in `file` how far a single server's database has come, for an [`Inspection`].
    pub fn witness_to(&self, file: &'static File) {
        if let Database::Sqlite(database) = &*self.database {
            database.witness_to(file);
        }
    }

    /// Sets room aside for when the disk is full, if it has run low. Call it before adding records.
    pub async fn renew_spare(&self) -> Result<(), Error> {
        match &*self.database {
            Database::Sqlite(database) => database.renew_spare().await.map_err(Error::Write),
            Database::Postgres(_) => Ok(()),
        }
    }
}

async fn joined<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(payload)) => std::panic::resume_unwind(payload),
        // Only a runtime that is shutting down cancels the work, and it drops the caller next.
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}

fn random_bytes<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

fn random_hex<const BYTES: usize>() -> String {
    hex::encode(random_bytes::<BYTES>())
}
