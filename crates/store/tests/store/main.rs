//! The store, through its public API. The tests in `common` run once on each database.

#![allow(clippy::unwrap_used, reason = "clippy allows it in tests, but not in their helpers")]
#![allow(clippy::duplicate_mod, reason = "each database's module has `common`, with its own fixture")]

mod postgres;
mod sqlite;
mod support;
