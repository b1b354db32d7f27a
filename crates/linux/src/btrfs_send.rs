//! Having btrfs describe how two read-only subvolumes differ.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use linux_raw_sys::btrfs::{BTRFS_SEND_FLAG_NO_FILE_DATA, btrfs_ioctl_send_args};
use linux_raw_sys::ioctl::BTRFS_IOC_SEND;

use crate::btrfs::subvolume_id;
use crate::ioctl::request;

/// Writes the commands that would turn `before` into `after`, without the files' data, to `output`.
/// Neither subvolume can be deleted until this returns.
pub fn send_changes(before: impl AsFd, after: impl AsFd, output: impl AsFd) -> io::Result<()> {
    let parent = subvolume_id(before)?;
    let fill = |arguments: &mut btrfs_ioctl_send_args| {
        arguments.send_fd = output.as_fd().as_raw_fd().into();
        arguments.parent_root = parent;
        arguments.flags = BTRFS_SEND_FLAG_NO_FILE_DATA.into();
    };
    // SAFETY: the request takes `btrfs_ioctl_send_args`, whose one pointer stays null with a count of zero.
    unsafe { request(after, BTRFS_IOC_SEND, fill) }.map(drop)
}
