//! What holds on either database.

mod access;
mod audit;
mod claims;
mod commits;
mod events;
mod lookups;
mod pages;
mod records;
mod text;
mod usage;

use super::Fixture;
