//! Tool sandboxes: whatever reads an image's or a stopped guest's files runs as a guest itself.

pub mod output;
pub mod runner;
pub mod turns;
