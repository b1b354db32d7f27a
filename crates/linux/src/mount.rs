//! Attributes of a single mount.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use linux_raw_sys::general::{MOUNT_ATTR_IDMAP, mount_attr};
use rustix::mount::MountAttrFlags;

use crate::result::check;

/// Adds `attributes` to a mount. A detached one can also take the id mapping of a user namespace.
pub fn set_attributes(
    mount: impl AsFd,
    attributes: MountAttrFlags,
    id_mapping: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let request = mount_attr {
        attr_set: u64::from(attributes.bits() | id_mapping.map_or(0, |_| MOUNT_ATTR_IDMAP)),
        attr_clr: 0,
        propagation: 0,
        userns_fd: id_mapping.map_or(0, |namespace| namespace.as_raw_fd().cast_unsigned().into()),
    };
    change(mount, request)
}

pub fn clear_attributes(mount: impl AsFd, attributes: MountAttrFlags) -> io::Result<()> {
    change(
        mount,
        mount_attr { attr_set: 0, attr_clr: attributes.bits().into(), propagation: 0, userns_fd: 0 },
    )
}

fn change(mount: impl AsFd, request: mount_attr) -> io::Result<()> {
    let (mount, path, size) = (mount.as_fd().as_raw_fd(), c"".as_ptr(), size_of_val(&request));
    // SAFETY: the kernel only reads the terminated path and `size` bytes of the request.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, path, libc::AT_EMPTY_PATH, &request, size)
    })?;
    Ok(())
}
