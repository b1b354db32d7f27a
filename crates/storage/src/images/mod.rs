//! Images, and who may use which.
//!
//! An image is unpacked once, whoever brings it, and is reached through a name. The operator's names are
//! for every project. A pull gives a name to the pulling project alone, so no other can see it, use it or
//! be affected by it. Knowing a digest opens only what a name of either kind has opened.

pub mod aliases;
pub mod catalog;
pub mod describe;
pub mod login_expiry;
pub mod logins;
pub mod machine;
pub mod names;
pub mod pull;
pub mod unpack;
