//! Readies the writable drives, which are mounted before the agent starts.

use std::io;
use std::path::Path;

use crate::root::GuestRoot;
use crate::users::GuestUser;

/// Gives a drive's top directory to `user`, and makes the default directory if it lies on the drive.
pub fn hand_over(mount_point: &Path, user: &GuestUser, default_directory: &Path) -> io::Result<()> {
    let (drive, top) = (GuestRoot::at(mount_point)?, Path::new("/"));
    rustix::fs::fchown(drive.directory(top)?, Some(user.uid), Some(user.gid))?;
    if let Ok(rest) = default_directory.strip_prefix(mount_point) {
        drive.make_directories(&top.join(rest), Some((user.uid, user.gid)))?;
    }
    Ok(())
}
