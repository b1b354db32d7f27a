//! Keeps a container's `/proc/meminfo` and `/proc/stat` up to date, from its cgroups.
//!
//! The keeper has covered both with plain files. They are rewritten in place, and never get shorter.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use forkyard_linux::seccomp::notify::MemoryFigures;
use forkyard_linux::spawn::inherit;
use forkyard_protocol::sensors::SystemSensors;
use rustix::time::{ClockId, clock_gettime};

use crate::procfs::field;

/// The figures are this old at most when a command starts, and while one runs.
pub const BUSY_INTERVAL: Duration = Duration::from_millis(100);
/// The same while none runs.
pub const IDLE_INTERVAL: Duration = Duration::from_secs(2);
const TICKS_PER_SECOND: u64 = 100;
const MICROSECONDS_PER_TICK: u64 = 1_000_000 / TICKS_PER_SECOND;
const MAX_STATISTICS_BYTES: usize = 8192;

pub struct MemorySensor {
    limit: u64,
    usage: File,
    statistics: File,
}

pub struct MemoryReading {
    limit: u64,
    usage: u64,
    statistics: String,
}

pub struct Figures {
    pub memory: Arc<MemorySensor>,
    cpu_statistics: File,
    processors: Vec<usize>,
    meminfo: File,
    stat: File,
    /// In seconds since 1970. It is the host's, from which the kernel counts when each process started.
    boot_time: i64,
    started: Instant,
    last: Cell<Option<(Instant, Ticks)>>,
}

/// Of all the processors together.
#[derive(Clone, Copy, Default)]
struct Ticks {
    user: u64,
    system: u64,
    idle: u64,
}

impl Figures {
    pub fn inherit(sensors: &SystemSensors) -> io::Result<Self> {
        let file = |descriptor| inherit(descriptor).map(File::from);
        let (usage, statistics) = (file(sensors.memory_usage)?, file(sensors.memory_statistics)?);
        Ok(Self {
            memory: Arc::new(MemorySensor { limit: sensors.memory_bytes, usage, statistics }),
            cpu_statistics: file(sensors.cpu_statistics)?,
            processors: sensors.processors.clone(),
            meminfo: file(sensors.meminfo)?,
            stat: file(sensors.stat)?,
            boot_time: (clock_gettime(ClockId::Realtime) - clock_gettime(ClockId::Boottime)).tv_sec,
            started: Instant::now(),
            last: Cell::new(None),
        })
    }

    /// Does nothing if they are fresh. After a failure they stay as they were.
    pub fn refresh(&self) {
        if self.last.get().is_none_or(|(time, _)| time.elapsed() >= BUSY_INTERVAL / 2) {
            let _ = self.rewrite();
        }
    }

    fn rewrite(&self) -> io::Result<()> {
        let statistics = read(&self.cpu_statistics)?;
        let ticks = |name: &str| {
            let precise =
                field(&statistics, &format!("{name}_usec")).map(|time| time / MICROSECONDS_PER_TICK);
            precise.or_else(|| field(&statistics, name)).unwrap_or(0)
        };
        let (user, system, last) =
            (ticks("user"), ticks("system"), self.last.get().unwrap_or((self.started, Ticks::default())).1);
        let elapsed = u64::try_from(self.started.elapsed().as_micros()).unwrap_or(0) / MICROSECONDS_PER_TICK;
        let idle = (elapsed * self.processors.len() as u64).saturating_sub(user + system).max(last.idle);
        let now = Ticks { user, system, idle };
        self.last.set(Some((Instant::now(), now)));
        self.stat.write_all_at(stat(now, &self.processors, self.boot_time).as_bytes(), 0)?;
        self.meminfo.write_all_at(self.memory.read()?.meminfo().as_bytes(), 0)
    }
}

impl MemorySensor {
    pub fn read(&self) -> io::Result<MemoryReading> {
        let usage = read(&self.usage)?.trim().parse().map_err(io::Error::other)?;
        Ok(MemoryReading { limit: self.limit, usage, statistics: read(&self.statistics)? })
    }
}

impl MemoryReading {
    pub fn summary(&self) -> MemoryFigures {
        let free = self.limit.saturating_sub(self.usage);
        MemoryFigures { total: self.limit, free, shared: self.amount("total_shmem", "shmem") }
    }

    /// By its names in cgroup version 1 and version 2.
    fn amount(&self, legacy: &str, unified: &str) -> u64 {
        field(&self.statistics, legacy).or_else(|| field(&self.statistics, unified)).unwrap_or(0)
    }

    fn meminfo(&self) -> String {
        let MemoryFigures { total, free, shared } = self.summary();
        let [active_anon, inactive_anon, active_file, inactive_file, slab] =
            ["active_anon", "inactive_anon", "active_file", "inactive_file", "slab_reclaimable"]
                .map(|name| self.amount(&format!("total_{name}"), name));
        let anonymous = self.amount("total_rss", "anon");
        let rows = [
            ("MemTotal:", total),
            ("MemFree:", free),
            ("MemAvailable:", total.min(free + active_file + inactive_file + slab)),
            ("Buffers:", 0),
            ("Cached:", self.amount("total_cache", "file")),
            ("SwapCached:", 0),
            ("Active:", active_anon + active_file),
            ("Inactive:", inactive_anon + inactive_file),
            ("Active(anon):", active_anon),
            ("Inactive(anon):", inactive_anon),
            ("Active(file):", active_file),
            ("Inactive(file):", inactive_file),
            ("SwapTotal:", 0),
            ("SwapFree:", 0),
            ("Dirty:", self.amount("total_dirty", "file_dirty")),
            ("Writeback:", self.amount("total_writeback", "file_writeback")),
            ("AnonPages:", anonymous),
            ("Mapped:", self.amount("total_mapped_file", "file_mapped")),
            ("Shmem:", shared),
            ("Slab:", slab),
            ("SReclaimable:", slab),
            ("CommitLimit:", total),
            ("Committed_AS:", anonymous + shared),
        ];
        rows.iter().map(|(name, bytes)| format!("{name:<15}{:>12} kB\n", bytes / 1024)).collect()
    }
}

/// A cgroup does not say which processor did the work, so each is shown an equal part.
fn stat(Ticks { user, system, idle }: Ticks, processors: &[usize], boot_time: i64) -> String {
    let row = |name: &str, parts: u64| {
        format!("{name} {} 0 {} {} 0 0 0 0 0 0\n", user / parts, system / parts, idle / parts)
    };
    let each: String =
        processors.iter().map(|number| row(&format!("cpu{number}"), processors.len() as u64)).collect();
    let rest = format!(
        "intr 0\nctxt 0\nbtime {boot_time}\nprocesses 0\nprocs_running 1\nprocs_blocked 0\nsoftirq 0\n"
    );
    row("cpu ", 1) + &each + &rest
}

fn read(file: &File) -> io::Result<String> {
    let mut bytes = [0; MAX_STATISTICS_BYTES];
    let length = file.read_at(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_files_are_available_under_either_version_and_the_text_keeps_its_length() {
        let meminfo = |usage, statistics: &str| {
            MemoryReading { limit: 1_024_000, usage, statistics: statistics.to_owned() }.meminfo()
        };
        for statistics in ["inactive_file 0\ntotal_inactive_file 102400\n", "anon 1\ninactive_file 102400\n"]
        {
            let text = meminfo(409_600, statistics);
            let rows = ["MemTotal:", "MemFree:", "MemAvailable:"].map(|name| field(&text, name));
            assert_eq!(rows, [1000, 600, 700].map(Some));
            assert_eq!(text.len(), meminfo(u64::MAX, "").len());
        }
    }
}
