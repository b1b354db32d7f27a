//! Windows 10 and later.

pub mod files;
pub mod process;
pub mod signals;
pub mod terminal;
