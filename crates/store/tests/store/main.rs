//! The store, through its public API. Only `sqlite` and [`support::Fixture::new`] know which database it is.

#![allow(clippy::unwrap_used, reason = "clippy allows it in tests, but not in their helpers")]

mod audit;
mod commits;
mod events;
mod pages;
mod records;
mod sqlite;
mod support;
