//! The root of a tool that reads files as a sandbox would see them.
//!
//! A snapshot is mounted as a lower layer, so nothing is written to it, even if its quota is spent.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use forkyard_protocol::agent::Invocation;
use forkyard_protocol::inspect::{AFTER, BEFORE, Layering, Side};
use rustix::fs::{CWD, Mode};
use rustix::mount::MountAttrFlags;

use super::root;
use crate::error::{ErrorContext, Result, other};
use crate::host;
use crate::ids::{self, SlotIds};
use crate::mounts::{self, DISK, IMAGE, INERT, READ_ONLY, ROOT};
use crate::views::{ViewPaths, Views};
use crate::volumes::UPPER;

const SEALED: MountAttrFlags = INERT.union(READ_ONLY);

/// Enters the tool's root, and returns what it starts with.
pub fn enter(
    views: &Views,
    stream: BorrowedFd<'_>,
    ids: SlotIds,
    users: BorrowedFd<'_>,
) -> Result<(Invocation, Vec<OwnedFd>)> {
    let copy = |descriptor: BorrowedFd<'_>| descriptor.try_clone_to_owned().step("copy a descriptor");
    let mut descriptors = vec![copy(stream)?, copy(stream)?, host::open_null()?.into()];
    // An overlay acts as whoever mounted it, who must be someone in the guest's range.
    ids::assume_with_capabilities(ids.root)?;
    let (invocation, root) = match views {
        Views::One(layers) => (Invocation::Browse, mount_view(layers, ROOT, users)?),
        Views::Two { before, after, send_stream: (input, _) } => {
            descriptors.push(copy(input.as_fd())?);
            let root = mounts::create("tmpfs", &["mode=755", "size=4k"], INERT)?;
            mounts::attach(&root, CWD, ROOT)?;
            mount_side(&root, BEFORE, before, users)?;
            mount_side(&root, AFTER, after, users)?;
            mounts::restrict(&root, READ_ONLY)?;
            let layering = match &before.image {
                None => Layering::Bare,
                image if *image == after.image => Layering::OneImage,
                Some(_) => Layering::TwoImages,
            };
            (Invocation::Compare(layering), root)
        }
    };
    mounts::enter_root(root)?;
    Ok((invocation, descriptors))
}

fn mount_side(root: &OwnedFd, side: Side, layers: &ViewPaths, users: BorrowedFd<'_>) -> Result<()> {
    for name in [side.view, side.layer] {
        rustix::fs::mkdirat(root, name, Mode::RWXU).step(format_args!("make the directory {name}"))?;
    }
    if let Some(snapshot) = &layers.snapshot {
        let layer = if layers.image.is_some() { &snapshot.join(UPPER) } else { snapshot };
        root::mount_mapped(layer, &format!("{ROOT}/{}", side.layer), SEALED, users)?;
    } else if layers.image.is_none() {
        return Ok(());
    }
    mount_view(layers, &format!("{ROOT}/{}", side.view), users).map(drop)
}

fn mount_view(layers: &ViewPaths, target: &str, users: BorrowedFd<'_>) -> Result<OwnedFd> {
    let (image, snapshot) = match (&layers.image, &layers.snapshot) {
        (Some(image), Some(snapshot)) => (image, snapshot),
        (Some(alone), None) | (None, Some(alone)) => {
            return root::mount_mapped(alone, target, SEALED, users);
        }
        (None, None) => return Err(other("the view is of nothing")),
    };
    // A second view's layers cover the first's, of which its overlay has its own copies by then.
    root::mount_mapped(image, IMAGE, SEALED, users)?;
    root::mount_mapped(snapshot, DISK, SEALED, users)?;
    let options = [
        &format!("lowerdir={DISK}/{UPPER}:{IMAGE}"),
        "redirect_dir=follow",
        "metacopy=off",
        // A comparison relies on directories listing the image's own inode numbers.
        "xino=off",
    ];
    let view = mounts::create("overlay", &options, SEALED)?;
    mounts::attach(&view, CWD, target)?;
    Ok(view)
}
