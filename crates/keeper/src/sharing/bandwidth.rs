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

use super::files;
use super::members::Members;
use crate::cgroup::{Cgroups, Version};
use crate::error::{Result, other};
use crate::host::{self, MIB};

/// One for each pool.
pub const DISKS: usize = 2;

/// A device is congested when requests take this long on average, with at least this many under way.
const CONGESTED_MS: u64 = 50;
const CONGESTED_DEPTH: u64 = 4;
/// In ranking users, a request costs as much as this many bytes.
const REQUEST_BYTES: u64 = 64 * 1024;
const SECTOR_BYTES: u64 = 512;

/// Bytes read, bytes written, reads and writes: as totals, or for each second.
type Amounts = [u64; 4];
/// In the same order.
type Throttles = [Option<u64>; 4];

/// Less than this is no flood, and is never throttled.
const FLOORS: Amounts = [MIB, MIB, 50, 50];
const LEGACY_THROTTLES: [&str; 4] = ["read_bps", "write_bps", "read_iops", "write_iops"];
const UNIFIED_THROTTLES: [&str; 4] = ["rbps", "wbps", "riops", "wiops"];

/// One slot's use of one device.
#[derive(Default)]
pub struct Flow {
    /// Only while the device is watched.
    totals: Option<(Amounts, Instant)>,
    rates: Amounts,
    throttles: Throttles,
}

struct Disk {
    /// As `MAJOR:MINOR`.
    number: String,
    statistics: PathBuf,
    last: Option<(Activity, Instant)>,
}

#[derive(Clone, Copy)]
struct Activity {
    bytes: u64,
    requests: u64,
    /// Summed over the requests.
    waited_ms: u64,
}

pub struct Bandwidth {
    groups: Groups,
    /// Empty if the kernel cannot throttle.
    disks: Vec<Disk>,
}

struct Groups {
    version: Version,
    top: PathBuf,
}

impl Bandwidth {
    pub fn open(cgroups: &Cgroups, devices: &[&Path]) -> Result<Self> {
        let top = cgroups.throttled_group();
        let mut bandwidth = Self {
            groups: Groups { version: cgroups.version, top: top.map(Path::to_owned).unwrap_or_default() },
            disks: Vec::new(),
        };
        for name in
            devices.iter().filter_map(|device| device.file_name()).filter(|_| top.is_some()).take(DISKS)
        {
            let directory = Path::new("/sys/block").join(name);
            let number = host::read(directory.join("dev"))?.trim().to_owned();
            if cgroups.version == Version::Legacy {
                // It counts nothing on a device until some group has been given a throttle there, even an empty one.
                bandwidth.groups.throttle(&bandwidth.groups.top, &number, Throttles::default())?;
            }
            bandwidth.disks.push(Disk { number, statistics: directory.join("stat"), last: None });
        }
        Ok(bandwidth)
    }

    /// Removes whatever throttles an earlier keeper left on a slot.
    pub fn lift(&self, slot: Slot) -> Result<()> {
        let group = self.groups.of(slot);
        self.disks
            .iter()
            .try_for_each(|disk| self.groups.throttle(&group, &disk.number, Throttles::default()))
    }

    pub fn balance(&mut self, members: &mut Members) -> Result<()> {
        for (index, disk) in self.disks.iter_mut().enumerate() {
            let capacity = disk.congested_rate()?;
            let is_throttled = |flow: &Flow| flow.throttles != Throttles::default();
            if capacity.is_none() && !members.slots.values().any(|member| is_throttled(&member.disks[index]))
            {
                members.slots.values_mut().for_each(|member| member.disks[index].totals = None);
                continue;
            }
            let holdings = members.measure(|slot, member| {
                let totals = self.groups.totals(&self.groups.of(slot), &disk.number)?;
                Ok(totals.map(|totals| member.disks[index].observe(totals)))
            })?;
            let all = holdings.total();
            // A queue that is mostly of nobody's requests is not the largest user's doing.
            let largest = holdings.largest().zip(capacity).filter(|(_, capacity)| all >= capacity / 2);
            for (slot, member) in &mut members.slots {
                let flow = &mut member.disks[index];
                let wanted = match largest {
                    Some((project, _)) if !project.slots.iter().any(|(its, _)| its == slot) => continue,
                    Some((project, capacity)) => {
                        flow.tightened(room(0, capacity.saturating_sub(all - project.held)), project.held)
                    }
                    None => flow.eased(),
                };
                if wanted != flow.throttles {
                    self.groups.throttle(&self.groups.of(*slot), &disk.number, wanted)?;
                    flow.throttles = wanted;
                }
            }
        }
        Ok(())
    }
}

impl Disk {
    /// The cost of what it has done each second since the last call, if it was congested.
    fn congested_rate(&mut self) -> Result<Option<u64>> {
        let unreadable = || other(format_args!("cannot understand {}", self.statistics.display()));
        let now = Activity::parse(&host::read(&self.statistics)?).ok_or_else(unreadable)?;
        let Some((before, at)) = self.last.replace((now, Instant::now())) else { return Ok(None) };
        Ok(now.congested_rate(before, elapsed_ms(at)))
    }
}

impl Activity {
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

impl Flow {
    /// Gives the cost of what it has done each second since the last call.
    fn observe(&mut self, totals: Amounts) -> u64 {
        let (before, at) = self.totals.replace((totals, Instant::now())).unwrap_or((totals, Instant::now()));
        self.rates =
            std::array::from_fn(|kind| totals[kind].saturating_sub(before[kind]) * 1000 / elapsed_ms(at));
        let [read, written, reads, writes] = self.rates;
        cost(read + written, reads + writes)
    }

    /// Its part of a project that may do `allowed`, and does `used`.
    fn tightened(&self, allowed: u64, used: u64) -> Throttles {
        std::array::from_fn(|kind| {
            let rate = self.rates[kind];
            let part = u128::from(rate) * u128::from(allowed) / u128::from(used.max(1));
            // One odd reading must not stall it.
            let part = u64::try_from(part).unwrap_or(u64::MAX).max(rate / 2).max(FLOORS[kind]);
            let earlier = self.throttles[kind];
            if rate < FLOORS[kind] { earlier } else { Some(part.min(earlier.unwrap_or(u64::MAX))) }
        })
    }

    fn eased(&self) -> Throttles {
        std::array::from_fn(|kind| {
            let binding = self.throttles[kind].filter(|throttle| self.rates[kind] >= throttle / 2);
            binding.map(|throttle| throttle + throttle / 8)
        })
    }
}

impl Groups {
    fn of(&self, slot: Slot) -> PathBuf {
        self.top.join(slot.to_string())
    }

    fn totals(&self, group: &Path, device: &str) -> Result<Option<Amounts>> {
        let read = |name| files::read(&group.join(name));
        Ok(match self.version {
            Version::Legacy => {
                let both = read("blkio.throttle.io_service_bytes")?.zip(read("blkio.throttle.io_serviced")?);
                both.map(|(bytes, requests)| {
                    [(&bytes, "Read"), (&bytes, "Write"), (&requests, "Read"), (&requests, "Write")]
                        .map(|(text, kind)| host::field(text, &format!("{device} {kind} ")).unwrap_or(0))
                })
            }
            Version::Unified => read("io.stat")?.map(|text| {
                let line = text.lines().find_map(|line| line.strip_prefix(device)?.strip_prefix(' '));
                let fields = line.unwrap_or_default().replace(' ', "\n");
                ["rbytes=", "wbytes=", "rios=", "wios="].map(|name| host::field(&fields, name).unwrap_or(0))
            }),
        })
    }

    fn throttle(&self, group: &Path, device: &str, throttles: Throttles) -> Result<()> {
        match self.version {
            Version::Legacy => LEGACY_THROTTLES.iter().zip(throttles).try_for_each(|(name, throttle)| {
                let file = group.join(format!("blkio.throttle.{name}_device"));
                files::set(&file, format_args!("{device} {}", throttle.unwrap_or(0)))
            }),
            Version::Unified => {
                let settings =
                    UNIFIED_THROTTLES.iter().zip(throttles).map(|(name, throttle)| match throttle {
                        Some(throttle) => format!(" {name}={throttle}"),
                        None => format!(" {name}=max"),
                    });
                files::set(&group.join("io.max"), format_args!("{device}{}", settings.collect::<String>()))
            }
        }
    }
}

fn cost(bytes: u64, requests: u64) -> u64 {
    bytes + requests * REQUEST_BYTES
}

fn elapsed_ms(since: Instant) -> u64 {
    since.elapsed().as_millis().try_into().unwrap_or(u64::MAX).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_deep_queue_of_slow_requests_is_congestion() {
        let idle = Activity::parse("0 0 0 0 0 0 0 0 0 0 0").unwrap();
        let rate = |statistics| Activity::parse(statistics).unwrap().congested_rate(idle, 1000);
        assert_eq!(rate("0 0 0 0  100 0 204800 60000  0 0 0"), Some(cost(100 * MIB, 100)));
        assert_eq!(rate("100000 0 800000 60000  0 0 0 0  0 0 0"), None);
        assert_eq!(rate("0 0 0 0  10 0 80 1000  0 0 0"), None);
    }

    #[test]
    fn a_throttle_falls_on_what_floods_and_goes_once_it_no_longer_binds() {
        let mut flow = Flow { rates: [4096, 100 * MIB, 1, 100], ..Flow::default() };
        flow.throttles = flow.tightened(8, 10);
        assert_eq!(flow.throttles, [None, Some(80 * MIB), None, Some(80)]);
        assert_eq!(flow.eased(), [None, Some(90 * MIB), None, Some(90)]);
        flow.rates = Amounts::default();
        assert_eq!(flow.eased(), Throttles::default());
    }

    #[test]
    fn version_2_is_read_and_written_in_its_own_forms() {
        let stat =
            "7:10 rbytes=9 wbytes=9 rios=9 wios=9\n7:1 rbytes=1 wbytes=2 rios=3 wios=4 dbytes=0 dios=0\n";
        let root = files::tree(&[("io.stat", stat), ("io.max", "")]);
        let groups = Groups { version: Version::Unified, top: PathBuf::new() };
        assert_eq!(groups.totals(root.path(), "7:1").unwrap(), Some([1, 2, 3, 4]));
        assert_eq!(groups.totals(root.path(), "7:2").unwrap(), Some([0; 4]));
        groups.throttle(root.path(), "7:1", [None, Some(5), None, Some(6)]).unwrap();
        assert_eq!(host::read(root.path().join("io.max")).unwrap(), "7:1 rbps=max wbps=5 riops=max wiops=6");
    }
}
