//! Listing and killing the processes in a group and beneath it.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::{fs, io};

use rustix::process::{Pid, Signal};

use super::{CgroupBackend, files, walk};
use crate::{pidfd, wait};

/// How many processes are held open at once, well within any limit on descriptors.
const BATCH: usize = 256;

pub(super) fn list(group: &Path) -> io::Result<BTreeSet<i32>> {
    let mut members = BTreeSet::new();
    walk(group, &mut |group| list_own(group).map(|own| members.extend(own)))?;
    Ok(members)
}

/// Leaves out those in the groups beneath it.
pub(super) fn list_own(group: &Path) -> io::Result<BTreeSet<i32>> {
    let text = files::unless_gone(fs::read_to_string(group.join("cgroup.procs")))?.unwrap_or_default();
    Ok(text.lines().filter_map(|line| line.parse().ok()).collect())
}

/// The threads in a group and beneath it. Groups that vanish meanwhile are passed over.
pub(super) fn threads(group: &Path, backend: &dyn CgroupBackend) -> io::Result<Vec<u32>> {
    let file = backend.files().threads;
    let mut threads = Vec::new();
    walk(group, &mut |group| {
        let text = fs::read_to_string(group.join(file)).unwrap_or_default();
        threads.extend(text.lines().filter_map(|line| line.parse::<u32>().ok()));
        Ok(())
    })?;
    Ok(threads)
}

pub(super) fn kill(group: &Path) -> io::Result<()> {
    wait::until(wait::TIMEOUT, || {
        let members = list(group)?;
        Ok(members.is_empty() || kill_batch(group, members).and_then(|()| list(group))?.is_empty())
    })
}

/// Signals each process, and waits for none.
pub(super) fn signal_all(group: &Path) -> io::Result<()> {
    Vec::from_iter(list(group)?)
        .chunks(BATCH)
        .try_for_each(|batch| signal_batch(group, batch.iter().copied().collect()).map(drop))
}

pub(super) fn kill_batch(group: &Path, members: BTreeSet<i32>) -> io::Result<()> {
    signal_batch(group, members)?.iter().try_for_each(wait::ready)
}

/// Gives the processes that it has sent `SIGKILL`.
pub(super) fn signal_batch(group: &Path, members: BTreeSet<i32>) -> io::Result<Vec<OwnedFd>> {
    let mut victims = Vec::new();
    for pid in members.into_iter().filter_map(Pid::from_raw).take(BATCH) {
        victims.extend(pidfd::open(pid)?.map(|process| (pid, process)));
    }
    // A number that is still listed had not passed to a stranger when it was opened.
    let members = list(group)?;
    victims.retain(|(pid, _)| members.contains(&pid.as_raw_pid()));
    victims.iter().try_for_each(|(_, process)| pidfd::signal(process, Signal::KILL))?;
    Ok(victims.into_iter().map(|(_, process)| process).collect())
}
