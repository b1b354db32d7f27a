//! Filling a new sandbox from a git repository or an archive, before it runs anything of its caller's.

pub mod fetch;
pub mod git;
