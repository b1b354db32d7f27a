//! Disk bandwidth. While requests queue on a pool's device, the project that makes the most is throttled.
//!
//! Weights would need a scheduler that few kernels have, so this uses throttles, which all do. A disk's
//! capacity is not known, but a congested one shows it: it is doing all that it can. The largest user is held
//! to its share of that, so the queue drains, and its throttles are then eased until they no longer bind.
//!
//! Version 1 does not know whose buffered writes it is writing back. The kernel's own writeback throttling
//! keeps those from filling the queue.

use std::path::{Path, PathBuf};
use std::time::Instant;

use forkyard_protocol::Slot;
use forkyard_share::room;

use super::members::SlotShares;
use super::slot_io::{DISKS, SlotIo, cost, elapsed_ms};
use crate::cgroup::{CgroupBackend, Cgroups, IoThrottles};
use crate::error::{Result, other};
use crate::host;

/// A device is congested when requests take this long on average, with at least this many under way.
const CONGESTED_MS: u64 = 50;
const CONGESTED_DEPTH: u64 = 4;
const SECTOR_BYTES: u64 = 512;

struct WatchedDisk {
    /// As `MAJOR:MINOR`.
    number: String,
    statistics: PathBuf,
    last: Option<(DiskActivity, Instant)>,
}

#[derive(Clone, Copy)]
struct DiskActivity {
    bytes: u64,
    requests: u64,
    /// Summed over the requests.
    waited_ms: u64,
}

pub struct BandwidthSharing {
    backend: &'static dyn CgroupBackend,
    top: PathBuf,
    /// Empty if the kernel cannot throttle.
    disks: Vec<WatchedDisk>,
}

impl BandwidthSharing {
    pub fn open(cgroups: &Cgroups, devices: &[&Path]) -> Result<Self> {
        let backend = cgroups.backend();
        let top = backend.throttled_group(cgroups);
        let mut bandwidth =
            Self { backend, top: top.map(Path::to_owned).unwrap_or_default(), disks: Vec::new() };
        for name in
            devices.iter().filter_map(|device| device.file_name()).filter(|_| top.is_some()).take(DISKS)
        {
            let directory = Path::new("/sys/block").join(name);
            let number = host::read(directory.join("dev"))?.trim().to_owned();
            backend.start_counting_io(&bandwidth.top, &number)?;
            bandwidth.disks.push(WatchedDisk { number, statistics: directory.join("stat"), last: None });
        }
        Ok(bandwidth)
    }

    /// Removes whatever throttles an earlier keeper left on a slot.
    pub fn lift(&self, slot: Slot) -> Result<()> {
        let group = self.top.join(slot.to_string());
        self.disks
            .iter()
            .try_for_each(|disk| self.backend.throttle_io(&group, &disk.number, IoThrottles::default()))
    }

    pub fn balance(&mut self, members: &mut SlotShares) -> Result<()> {
        for (index, disk) in self.disks.iter_mut().enumerate() {
            let capacity = disk.congested_rate()?;
            let is_throttled = |io: &SlotIo| io.throttles != IoThrottles::default();
            if capacity.is_none() && !members.slots.values().any(|member| is_throttled(&member.disks[index]))
            {
                members.slots.values_mut().for_each(|member| member.disks[index].totals = None);
                continue;
            }
            let holdings = members.measure(|slot, member| {
                let totals = self.backend.io_totals(&self.top.join(slot.to_string()), &disk.number)?;
                Ok(totals.map(|totals| member.disks[index].observe(totals)))
            })?;
            let all = holdings.total();
            // A queue that is mostly of nobody's requests is not the largest user's doing.
            let largest = holdings.largest().zip(capacity).filter(|(_, capacity)| all >= capacity / 2);
            for (slot, member) in &mut members.slots {
                let io = &mut member.disks[index];
                let wanted = match largest {
                    Some((project, _)) if !project.slots.iter().any(|(its, _)| its == slot) => continue,
                    Some((project, capacity)) => {
                        io.tightened(room(0, capacity.saturating_sub(all - project.held)), project.held)
                    }
                    None => io.eased(),
                };
                if wanted != io.throttles {
                    self.backend.throttle_io(&self.top.join(slot.to_string()), &disk.number, wanted)?;
                    io.throttles = wanted;
                }
            }
        }
        Ok(())
    }
}

impl WatchedDisk {
    /// The cost of what it has done each second since the last call, if it was congested.
    fn congested_rate(&mut self) -> Result<Option<u64>> {
        let unreadable = || other(format_args!("cannot understand {}", self.statistics.display()));
        let now = DiskActivity::parse(&host::read(&self.statistics)?).ok_or_else(unreadable)?;
        let Some((before, at)) = self.last.replace((now, Instant::now())) else { return Ok(None) };
        Ok(now.congested_rate(before, elapsed_ms(at)))
    }
}

impl DiskActivity {
    fn parse(statistics: &str) -> Option<Self> {
        let fields: Vec<u64> = statistics.split_whitespace().map_while(|field| field.parse().ok()).collect();
        let &[reads, _, read_sectors, read_ms, writes, _, written_sectors, write_ms] =
            fields.first_chunk()?;
        let bytes = (read_sectors + written_sectors) * SECTOR_BYTES;
        Some(Self { bytes, requests: reads + writes, waited_ms: read_ms + write_ms })
    }

    fn congested_rate(self, before: Self, elapsed_ms: u64) -> Option<u64> {
        let requests = self.requests.saturating_sub(before.requests);
        let waited_ms = self.waited_ms.saturating_sub(before.waited_ms);
        let is_congested = waited_ms >= CONGESTED_MS * requests && waited_ms >= CONGESTED_DEPTH * elapsed_ms;
        is_congested.then(|| cost(self.bytes.saturating_sub(before.bytes), requests) * 1000 / elapsed_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::MIB;

    #[test]
    fn only_a_deep_queue_of_slow_requests_is_congestion() {
        let idle = DiskActivity::parse("0 0 0 0 0 0 0 0 0 0 0").unwrap();
        let rate = |statistics| DiskActivity::parse(statistics).unwrap().congested_rate(idle, 1000);
        assert_eq!(rate("0 0 0 0  100 0 204800 60000  0 0 0"), Some(cost(100 * MIB, 100)));
        assert_eq!(rate("100000 0 800000 60000  0 0 0 0  0 0 0"), None);
        assert_eq!(rate("0 0 0 0  10 0 80 1000  0 0 0"), None);
    }
}
