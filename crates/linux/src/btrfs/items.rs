//! Walking the items of a subvolume's tree, for their sizes alone.

use std::io;
use std::mem::offset_of;
use std::os::fd::AsFd;

use linux_raw_sys::btrfs::{
    BTRFS_EXTENT_DATA_KEY, BTRFS_EXTENT_ITEM_KEY, BTRFS_EXTENT_OWNER_REF_KEY, BTRFS_EXTENT_TREE_OBJECTID,
    btrfs_extent_inline_ref as Reference, btrfs_extent_item, btrfs_file_extent_item as Record,
    btrfs_ioctl_search_args, btrfs_ioctl_search_header as Header, btrfs_item,
};
use linux_raw_sys::ioctl::BTRFS_IOC_TREE_SEARCH;

use crate::ioctl::request;

/// The kernel reports an item that is too large for the reply as empty. None is larger than a leaf.
const LEAF_BYTES: usize = 16 * 1024;
/// The type of a record that holds its data itself.
const INLINE: u8 = 0;

#[derive(Clone, Copy, Debug)]
pub struct TreeItem {
    /// What it takes in its leaf.
    pub bytes: u64,
    pub extent: Option<FileExtent>,
}

/// File data that an item refers to.
#[derive(Clone, Copy, Debug)]
pub struct FileExtent {
    pub address: u64,
    pub bytes: u64,
    /// Whether the item uses all of it.
    pub whole: bool,
    /// The one that wrote it.
    pub transaction: u64,
}

pub fn for_each_item(subvolume: impl AsFd, mut visit: impl FnMut(TreeItem)) -> io::Result<()> {
    let mut from = (0, 0, 0);
    loop {
        let fill = |btrfs_ioctl_search_args { key, .. }: &mut btrfs_ioctl_search_args| {
            (key.min_objectid, key.min_type, key.min_offset) = from;
            (key.max_objectid, key.max_type, key.max_offset) = (u64::MAX, u8::MAX.into(), u64::MAX);
            (key.max_transid, key.nr_items) = (u64::MAX, u32::MAX);
        };
        // SAFETY: the request takes `btrfs_ioctl_search_args`, which holds only integers.
        let found = unsafe { request(&subvolume, BTRFS_IOC_TREE_SEARCH, fill) }?;
        if found.key.nr_items == 0 {
            return Ok(());
        }
        let reply = found.buf.map(|byte| byte.to_ne_bytes()[0]);
        let mut rest = reply.as_slice();
        for _ in 0..found.key.nr_items {
            let kind = u32::from_ne_bytes(field(rest, offset_of!(Header, type_))?);
            let length = u32::from_ne_bytes(field(rest, offset_of!(Header, len))?) as usize;
            let object = u64::from_ne_bytes(field(rest, offset_of!(Header, objectid))?);
            let offset = u64::from_ne_bytes(field(rest, offset_of!(Header, offset))?);
            from = offset.checked_add(1).map_or((object, kind + 1, 0), |next| (object, kind, next));

            let (whole, after) =
                rest.split_at_checked(size_of::<Header>() + length).ok_or(io::ErrorKind::InvalidData)?;
            let body = &whole[size_of::<Header>()..];
            let extent = if kind == BTRFS_EXTENT_DATA_KEY && length > 0 { extent(body)? } else { None };
            visit(TreeItem {
                bytes: (size_of::<btrfs_item>() + if length == 0 { LEAF_BYTES } else { length }) as u64,
                extent,
            });
            rest = after;
        }
    }
}

/// The subvolume that simple quotas charge an extent to. Fails with `NotFound` if there is none.
pub fn extent_owner(filesystem: impl AsFd, extent: FileExtent) -> io::Result<u64> {
    let fill = |btrfs_ioctl_search_args { key, .. }: &mut btrfs_ioctl_search_args| {
        key.tree_id = BTRFS_EXTENT_TREE_OBJECTID.into();
        (key.min_objectid, key.max_objectid) = (extent.address, extent.address);
        (key.min_type, key.max_type) = (BTRFS_EXTENT_ITEM_KEY, BTRFS_EXTENT_ITEM_KEY);
        (key.max_offset, key.max_transid, key.nr_items) = (u64::MAX, u64::MAX, 1);
    };
    // SAFETY: the request takes `btrfs_ioctl_search_args`, which holds only integers.
    let found = unsafe { request(filesystem, BTRFS_IOC_TREE_SEARCH, fill) }?;
    let reply = found.buf.map(|byte| byte.to_ne_bytes()[0]);
    // The owner is the first of the references that follow the item.
    let first = &reply[size_of::<Header>() + size_of::<btrfs_extent_item>()..];
    let [kind] = field(first, offset_of!(Reference, type_))?;
    if found.key.nr_items == 0 || u32::from(kind) != BTRFS_EXTENT_OWNER_REF_KEY {
        return Err(io::ErrorKind::NotFound.into());
    }
    field(first, offset_of!(Reference, offset)).map(u64::from_le_bytes)
}

fn extent(record: &[u8]) -> io::Result<Option<FileExtent>> {
    if field(record, offset_of!(Record, type_))? == [INLINE] {
        return Ok(None);
    }
    let number = |offset| field(record, offset).map(u64::from_le_bytes);
    Ok(Some(FileExtent {
        address: number(offset_of!(Record, disk_bytenr))?,
        bytes: number(offset_of!(Record, disk_num_bytes))?,
        whole: number(offset_of!(Record, num_bytes))? >= number(offset_of!(Record, ram_bytes))?,
        transaction: number(offset_of!(Record, generation))?,
    }))
}

fn field<const BYTES: usize>(bytes: &[u8], offset: usize) -> io::Result<[u8; BYTES]> {
    bytes
        .get(offset..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .ok_or_else(|| io::ErrorKind::InvalidData.into())
}
