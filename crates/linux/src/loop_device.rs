//! Loop devices.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, LOOP_GET_STATUS64,
    LOOP_SET_CAPACITY, loop_config, loop_info64,
};

use crate::ioctl::request;
use crate::result::check;

/// Asks `/dev/loop-control` for the number of an unused device. Another process may take it first.
pub fn find_free(control: impl AsFd) -> io::Result<i64> {
    // SAFETY: the request takes no argument.
    check(unsafe { libc::syscall(libc::SYS_ioctl, control.as_fd().as_raw_fd(), LOOP_CTL_GET_FREE, 0) })
}

/// Backs `device` with `file`, by direct I/O where the file allows it, until the device's last user has gone.
pub fn attach(device: impl AsFd, file: impl AsFd, block_size: u32) -> io::Result<()> {
    let fill = |config: &mut loop_config| {
        config.fd = file.as_fd().as_raw_fd().cast_unsigned();
        config.block_size = block_size;
        config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32 | LO_FLAGS_DIRECT_IO as u32;
    };
    // SAFETY: the request takes a `loop_config`, which holds only integers.
    unsafe { request(device, LOOP_CONFIGURE, fill) }.map(drop)
}

/// The device and inode numbers of the file behind `device`. Fails with `ENXIO` if there is none.
pub fn backing_file(device: impl AsFd) -> io::Result<(u64, u64)> {
    // SAFETY: the request takes a `loop_info64`, which holds only integers.
    let info: loop_info64 = unsafe { request(device, LOOP_GET_STATUS64, |_| ()) }?;
    Ok((info.lo_device, info.lo_inode))
}

/// Makes `device` as large as its file has become.
pub fn refresh_size(device: impl AsFd) -> io::Result<()> {
    // SAFETY: the request ignores its argument.
    unsafe { request(device, LOOP_SET_CAPACITY, |(): &mut ()| ()) }
}
