//! What differs between Unix and Windows. Both have the same four modules, with the same items.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
#[cfg(any(windows, test))]
mod windows_names;

#[cfg(unix)]
pub use self::unix::{files, process, signals, terminal};
#[cfg(windows)]
pub use self::windows::{files, process, signals, terminal};
