//! Subvolumes, quotas and resizing on btrfs. Descriptors must be open for reading, not `O_PATH`.

mod items;

use std::ffi::{CStr, CString, c_char};
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use linux_raw_sys::btrfs::{
    BTRFS_FIRST_FREE_OBJECTID, BTRFS_ORPHAN_ITEM_KEY, BTRFS_ORPHAN_OBJECTID, BTRFS_QGROUP_LIMIT_MAX_RFER,
    BTRFS_QUOTA_CTL_ENABLE_SIMPLE_QUOTA, BTRFS_ROOT_ITEM_KEY, BTRFS_ROOT_TREE_OBJECTID, BTRFS_SUBVOL_RDONLY,
    btrfs_ioctl_ino_lookup_args, btrfs_ioctl_qgroup_assign_args, btrfs_ioctl_qgroup_create_args,
    btrfs_ioctl_qgroup_limit_args, btrfs_ioctl_quota_ctl_args, btrfs_ioctl_search_args, btrfs_ioctl_vol_args,
    btrfs_ioctl_vol_args_v2,
};
use linux_raw_sys::ioctl::{
    BTRFS_IOC_INO_LOOKUP, BTRFS_IOC_QGROUP_ASSIGN, BTRFS_IOC_QGROUP_CREATE, BTRFS_IOC_QGROUP_LIMIT,
    BTRFS_IOC_QUOTA_CTL, BTRFS_IOC_RESIZE, BTRFS_IOC_SNAP_CREATE_V2, BTRFS_IOC_SNAP_DESTROY,
    BTRFS_IOC_START_SYNC, BTRFS_IOC_SUBVOL_CREATE, BTRFS_IOC_SUBVOL_SETFLAGS, BTRFS_IOC_SYNC,
    BTRFS_IOC_TREE_SEARCH, FS_IOC_SETFSLABEL,
};

pub use self::items::{FileExtent, TreeItem, extent_owner, for_each_item};
use crate::ioctl::request;

pub fn create_subvolume(parent: impl AsFd, name: &CStr) -> io::Result<()> {
    // SAFETY: the request takes `btrfs_ioctl_vol_args`, which holds only integers.
    unsafe { request(parent, BTRFS_IOC_SUBVOL_CREATE, named(name)) }.map(drop)
}

pub fn delete_subvolume(parent: impl AsFd, name: &CStr) -> io::Result<()> {
    // SAFETY: the request takes `btrfs_ioctl_vol_args`, which holds only integers.
    unsafe { request(parent, BTRFS_IOC_SNAP_DESTROY, named(name)) }.map(drop)
}

/// Flushes `source` and copies it to `name` in `parent`. The copy is on disk when this returns.
pub fn snapshot(source: impl AsFd, parent: impl AsFd, name: &CStr, read_only: bool) -> io::Result<()> {
    let fill = |arguments: &mut btrfs_ioctl_vol_args_v2| {
        arguments.fd = source.as_fd().as_raw_fd().into();
        arguments.flags = if read_only { BTRFS_SUBVOL_RDONLY.into() } else { 0 };
        arguments.__bindgen_anon_2.name = padded(name);
    };
    // SAFETY: the request takes `btrfs_ioctl_vol_args_v2`, whose one pointer stays null.
    unsafe { request(parent, BTRFS_IOC_SNAP_CREATE_V2, fill) }.map(drop)
}

pub fn make_read_only(subvolume: impl AsFd) -> io::Result<()> {
    let fill = |flags: &mut u64| *flags = BTRFS_SUBVOL_RDONLY.into();
    // SAFETY: the request takes one `u64`.
    unsafe { request(subvolume, BTRFS_IOC_SUBVOL_SETFLAGS, fill) }.map(drop)
}

/// Commits the filesystem's open transaction. Unlike `syncfs`, this flushes nobody's dirty files.
///
/// Setting the label, here to none, commits in the caller's own thread. See [`request_commit`] for why.
pub fn commit(filesystem: impl AsFd) -> io::Result<()> {
    // SAFETY: the request takes the 256 bytes of a label.
    unsafe { request(filesystem, FS_IOC_SETFSLABEL, |_: &mut [u8; 256]| ()) }.map(drop)
}

/// Wakes the kernel's thread to commit, after which it has deleted subvolumes cleaned away.
///
/// This blocks until a commit begins. If the thread was busy it misses the call, and that is 30 seconds.
pub fn request_commit(filesystem: impl AsFd) -> io::Result<()> {
    // SAFETY: the request takes one `u64`, the transaction's number.
    unsafe { request(filesystem, BTRFS_IOC_START_SYNC, |_: &mut u64| ()) }.map(drop)
}

/// The subvolume's number, which is also that of its quota group.
pub fn subvolume_id(subvolume: impl AsFd) -> io::Result<u64> {
    let fill = |lookup: &mut btrfs_ioctl_ino_lookup_args| lookup.objectid = BTRFS_FIRST_FREE_OBJECTID.into();
    // SAFETY: the request takes `btrfs_ioctl_ino_lookup_args`, which holds only integers.
    Ok(unsafe { request(subvolume, BTRFS_IOC_INO_LOOKUP, fill) }?.treeid)
}

/// Whether the subvolume exists, or has been deleted but not yet cleaned away.
pub fn subvolume_exists(filesystem: impl AsFd, id: u64) -> io::Result<bool> {
    root_tree_has(filesystem, id, BTRFS_ROOT_ITEM_KEY)
}

/// Whether any deleted subvolume has yet to be cleaned away.
pub fn is_cleaning(filesystem: impl AsFd) -> io::Result<bool> {
    root_tree_has(filesystem, i64::from(BTRFS_ORPHAN_OBJECTID).cast_unsigned(), BTRFS_ORPHAN_ITEM_KEY)
}

/// Flushes the whole filesystem, and wakes the thread that cleans deleted subvolumes away.
pub fn start_cleaning(filesystem: impl AsFd) -> io::Result<()> {
    // SAFETY: the request ignores its argument.
    unsafe { request(filesystem, BTRFS_IOC_SYNC, |(): &mut ()| ()) }
}

fn root_tree_has(filesystem: impl AsFd, object: u64, kind: u32) -> io::Result<bool> {
    let fill = |btrfs_ioctl_search_args { key, .. }: &mut btrfs_ioctl_search_args| {
        key.tree_id = BTRFS_ROOT_TREE_OBJECTID.into();
        (key.min_objectid, key.max_objectid) = (object, object);
        (key.min_type, key.max_type) = (kind, kind);
        (key.max_offset, key.max_transid) = (u64::MAX, u64::MAX);
        key.nr_items = 1;
    };
    // SAFETY: the request takes `btrfs_ioctl_search_args`, which holds only integers.
    Ok(unsafe { request(filesystem, BTRFS_IOC_TREE_SEARCH, fill) }?.key.nr_items > 0)
}

/// Turns simple quotas on, unless quotas are on already.
pub fn enable_simple_quotas(filesystem: impl AsFd) -> io::Result<()> {
    let fill =
        |quota: &mut btrfs_ioctl_quota_ctl_args| quota.cmd = BTRFS_QUOTA_CTL_ENABLE_SIMPLE_QUOTA.into();
    // SAFETY: the request takes `btrfs_ioctl_quota_ctl_args`, which holds only integers.
    unsafe { request(filesystem, BTRFS_IOC_QUOTA_CTL, fill) }.map(drop)
}

/// Limits the bytes that are charged to a quota group, such as a subvolume's.
pub fn set_quota(filesystem: impl AsFd, group: u64, bytes: u64) -> io::Result<()> {
    let fill = |arguments: &mut btrfs_ioctl_qgroup_limit_args| {
        arguments.qgroupid = group;
        arguments.lim.flags = BTRFS_QGROUP_LIMIT_MAX_RFER.into();
        arguments.lim.max_rfer = bytes;
    };
    // SAFETY: the request takes `btrfs_ioctl_qgroup_limit_args`, which holds only integers.
    unsafe { request(filesystem, BTRFS_IOC_QGROUP_LIMIT, fill) }.map(drop)
}

pub fn create_quota_group(filesystem: impl AsFd, id: u64) -> io::Result<()> {
    let fill =
        |arguments: &mut btrfs_ioctl_qgroup_create_args| (arguments.create, arguments.qgroupid) = (1, id);
    // SAFETY: the request takes `btrfs_ioctl_qgroup_create_args`, which holds only integers.
    unsafe { request(filesystem, BTRFS_IOC_QGROUP_CREATE, fill) }.map(drop)
}

/// Makes all that is charged to `member` count for `parent` too, whose level must be higher.
pub fn assign_quota_group(filesystem: impl AsFd, member: u64, parent: u64) -> io::Result<()> {
    let fill = |arguments: &mut btrfs_ioctl_qgroup_assign_args| {
        (arguments.assign, arguments.src, arguments.dst) = (1, member, parent);
    };
    // SAFETY: the request takes `btrfs_ioctl_qgroup_assign_args`, which holds only integers.
    unsafe { request(filesystem, BTRFS_IOC_QGROUP_ASSIGN, fill) }.map(drop)
}

/// Fails with `EBUSY` while anything is charged to the group.
pub fn delete_quota_group(filesystem: impl AsFd, id: u64) -> io::Result<()> {
    let fill = |arguments: &mut btrfs_ioctl_qgroup_create_args| arguments.qgroupid = id;
    // SAFETY: the request takes `btrfs_ioctl_qgroup_create_args`, which holds only integers.
    unsafe { request(filesystem, BTRFS_IOC_QGROUP_CREATE, fill) }.map(drop)
}

/// Sets how much of its only device a filesystem uses. What lies past the new end is moved first.
pub fn resize(filesystem: impl AsFd, bytes: u64) -> io::Result<()> {
    let size = CString::new(bytes.to_string())?;
    // SAFETY: the request takes `btrfs_ioctl_vol_args`, which holds only integers.
    unsafe { request(filesystem, BTRFS_IOC_RESIZE, named(&size)) }.map(drop)
}

fn named(name: &CStr) -> impl FnOnce(&mut btrfs_ioctl_vol_args) {
    |arguments| arguments.name = padded(name)
}

/// A name that does not fit is far past the longest file name, so the kernel refuses what is left of it.
fn padded<const LENGTH: usize>(name: &CStr) -> [c_char; LENGTH] {
    let mut field = [0; LENGTH];
    for (place, byte) in field.iter_mut().zip(name.to_bytes()) {
        *place = c_char::from_ne_bytes([*byte]);
    }
    field
}
