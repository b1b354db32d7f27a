//! A layer beneath the image, for what an engine needs among the guest's files. It is in no snapshot or diff.

use rustix::fs::CWD;

use crate::engines::FillUnderlay;
use crate::error::Result;
use crate::mounts::{self, NO_DEVICES, UNDERLAY, make_directory};

pub fn mount(fill: FillUnderlay) -> Result<()> {
    let layer = mounts::create("tmpfs", &["mode=755", "size=1m"], NO_DEVICES)?;
    mounts::attach(&layer, CWD, UNDERLAY)?;
    make_directory(&layer, "etc")?;
    fill(&layer)
}
