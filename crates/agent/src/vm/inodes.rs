//! Keeps the guest's kernel from remembering more files than virtiofsd can hold open.
//!
//! virtiofsd keeps a descriptor for each file until the guest forgets it, which a kernel with memory to
//! spare never does. It could keep handles instead, but only with a capability on the host.

use std::time::Duration;
use std::{fs, io, thread};

const PERIOD: Duration = Duration::from_millis(100);

/// Starts a thread that watches for as long as the machine runs.
pub fn keep_well_below(open_files: u64) -> io::Result<()> {
    let watch = move || {
        loop {
            thread::sleep(PERIOD);
            if unused_names().is_some_and(|count| count > open_files / 2) {
                // If this fails, the guest gets virtiofsd's own error.
                let _ = fs::write("/proc/sys/vm/drop_caches", "2");
            }
        }
    };
    thread::Builder::new().spawn(watch).map(drop)
}

/// How many cached names of files that exist could be dropped.
fn unused_names() -> Option<u64> {
    let state = fs::read_to_string("/proc/sys/fs/dentry-state").ok()?;
    let field = |index| state.split_whitespace().nth(index)?.parse::<u64>().ok();
    let (unused, negative) = (field(1)?, field(4)?);
    Some(unused.saturating_sub(negative))
}
