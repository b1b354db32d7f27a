//! The extended attributes that a guest can set.

use std::io;
use std::os::fd::AsFd;

use forkyard_protocol::Name;
use rustix::buffer::spare_capacity;
use rustix::fs::XattrFlags;

/// The most that Linux gives for a list of attributes, or for one value.
const MAX_BYTES: usize = 64 * 1024;

/// Sorted by name.
pub fn read(file: impl AsFd) -> io::Result<Vec<(Name, Vec<u8>)>> {
    let mut attributes = Vec::new();
    for name in names(&file)? {
        let mut value = Vec::with_capacity(MAX_BYTES);
        rustix::fs::fgetxattr(&file, name.as_path(), spare_capacity(&mut value))?;
        value.shrink_to_fit();
        attributes.push((name, value));
    }
    attributes.sort();
    Ok(attributes)
}

/// Also removes any others, such as an ACL that a new file has inherited.
pub fn write(file: impl AsFd, attributes: &[(Name, Vec<u8>)]) -> io::Result<()> {
    for name in names(&file)? {
        rustix::fs::fremovexattr(&file, name.as_path())?;
    }
    let set = |(name, value): &(Name, Vec<u8>)| {
        rustix::fs::fsetxattr(&file, name.as_path(), value, XattrFlags::empty())
    };
    Ok(attributes.iter().try_for_each(set)?)
}

fn names(file: impl AsFd) -> io::Result<Vec<Name>> {
    let mut list = Vec::with_capacity(MAX_BYTES);
    rustix::fs::flistxattr(file, spare_capacity(&mut list))?;
    let is_guests = |name: &&[u8]| {
        *name == b"security.capability"
            || name.starts_with(b"user.")
            || name.starts_with(b"system.posix_acl_")
    };
    Ok(list.split(|byte| *byte == 0).filter(is_guests).map(|name| Name(name.to_vec())).collect())
}
