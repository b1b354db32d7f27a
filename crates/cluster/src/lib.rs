//! Being one node of several.
//!
//! PostgreSQL holds the records, the leases and the locks, and the bucket holds the layers. A node owns only its
//! unfinished sessions, and the layers that it has yet to store. A call that needs another node's fails with that
//! node's name, before it has had any effect, and the server sends it there.
//!
//! No service knows this crate. It implements their traits, and the wiring chooses it.

#![expect(clippy::too_many_arguments, reason = "a constructor takes each service that its own needs")]

mod accounting;
mod chores;
mod config;
mod drain;
mod drives;
mod fallbacks;
mod join;
mod key;
mod layers;
mod lease;
mod listener;
mod loss;
mod members;
mod notices;
mod placement;
mod relocate;
mod replication;
mod volumes;

pub use accounting::ClusterAccounting;
pub use chores::Chores;
pub use config::NodeConfig;
pub use drain::Drainer;
pub use drives::VersionedDrives;
pub use fallbacks::FallbackRemover;
pub use join::{ClusterAccess, Joined, join};
pub use key::ClusterKey;
pub use layers::bucket::Bucket;
pub use layers::cache::LayerCache;
pub use layers::collect::LayerCollector;
pub use layers::fetch::LayerFetcher;
pub use layers::output::OutputLayers;
pub use layers::pack::LayerPacker;
pub use layers::records::LayerRecords;
pub use layers::save::LayerSaver;
pub use layers::trim::CacheTrimmer;
pub use layers::wait::LayerWaiter;
pub use lease::Lease;
pub use listener::NoticeListener;
pub use loss::LossSettler;
pub use members::Members;
pub use notices::Notices;
pub use placement::NodeChooser;
pub use relocate::Relocator;
pub use replication::BucketReplication;
pub use volumes::BucketVolumes;
