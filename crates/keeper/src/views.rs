//! The volumes that a reading tool is shown, and the send stream that tells it where two of them differ.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use forkyard_linux::btrfs_send::send_changes;
use forkyard_linux::process::ForkOptions;
use forkyard_protocol::inspect::View;
use forkyard_protocol::keeper::VolumeKind;

use crate::cgroup::{SlotGroup, SlotPlace};
use crate::error::{ErrorContext, Result};
use crate::volumes;

/// The paths of a view's volumes.
pub struct ViewPaths {
    pub image: Option<PathBuf>,
    pub snapshot: Option<PathBuf>,
}

impl ViewPaths {
    fn find(View { image, snapshot }: &View) -> Result<Self> {
        let Some(image) = image else {
            let version = snapshot.as_ref().map(|id| volumes::find(VolumeKind::Version, id)).transpose()?;
            return Ok(Self { image: None, snapshot: version });
        };
        let snapshot = snapshot.as_ref().map(|id| volumes::find(VolumeKind::Snapshot, id)).transpose()?;
        snapshot.iter().try_for_each(|snapshot| volumes::require_directory(snapshot, volumes::UPPER))?;
        Ok(Self { image: Some(volumes::find_image(image)?), snapshot })
    }
}

pub enum Views {
    One(ViewPaths),
    /// The stream is full of names that guests chose, so it goes from the kernel to the tool unread.
    Two {
        before: ViewPaths,
        after: ViewPaths,
        send_stream: (PipeReader, PipeWriter),
    },
}

impl Views {
    pub fn one(view: &View) -> Result<Self> {
        ViewPaths::find(view).map(Self::One)
    }

    pub fn two(before: &View, after: &View) -> Result<Self> {
        let send_stream = io::pipe().step("make a pipe")?;
        Ok(Self::Two { before: ViewPaths::find(before)?, after: ViewPaths::find(after)?, send_stream })
    }

    /// Starts the send stream, if there are two snapshots over one image. The sender runs in the tool's
    /// slot, so it shares the tool's limits, and is gone when the slot has been halted.
    pub fn start_sending(&self, group: SlotGroup<'_>) -> Result<()> {
        let Self::Two { before, after, send_stream: (_, output) } = self else { return Ok(()) };
        let snapshots = before.snapshot.as_ref().zip(after.snapshot.as_ref());
        let Some((from, to)) = snapshots.filter(|_| before.image == after.image) else { return Ok(()) };
        // It must not keep the slot's lock, for which a halt waits.
        let options = ForkOptions { keep_only: Some(&[output.as_raw_fd()]), ..ForkOptions::default() };
        let send = || send_changes(File::open(from)?, File::open(to)?, output);
        let sender = group.fork(SlotPlace::Agent, options, |placed| {
            // A stream that lacks its end makes the tool look everywhere, so a failure costs only time.
            let _ = placed.map(|()| send());
        });
        sender.map(drop)
    }
}
