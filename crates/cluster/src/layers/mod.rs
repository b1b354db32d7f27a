//! A cluster's files: images, snapshots, drives' versions and finished output.
//!
//! Each is a layer in the bucket, which never changes, and holds only what differs from its base. A node
//! has copies of those that it has made or needed. Tool sandboxes pack and apply them, so the server only
//! ever counts and hashes a layer's bytes.
//!
//! ```text
//! made on a node ──commit──▶ on record, unstored ──upload, commit──▶ stored ──nothing needs it──▶ removed
//!                                    ├── the node loses its lease ──▶ lost
//!                                    └── its files cannot be packed ──▶ pinned, and tried again at each start and drain
//! ```

pub mod bucket;
pub mod cache;
pub mod client;
pub mod collect;
pub mod fetch;
pub mod output;
pub mod ownership;
pub mod pack;
pub mod pinned;
pub mod records;
pub mod save;
pub mod trim;
pub mod turns;
pub mod wait;
