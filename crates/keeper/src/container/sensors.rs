//! Gathering a sandbox's [sensors](forkyard_protocol::sensors), while the host's files are still in reach.

use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;

use forkyard_protocol::sensors::{Sensors, SystemSensors, VolumeSensor};

use super::processors::Processors;
use super::system::ProcFiles;
use crate::error::{ErrorContext, Result};
use crate::mounts::{self, INERT, READ_ONLY};
use crate::plan::{LaunchPlan, Storage};

/// The descriptors that PID 1 starts with, in order.
#[derive(Default)]
pub struct Inheritance(pub Vec<OwnedFd>);

/// [`Sensors`] whose descriptors have no numbers yet.
pub struct GatheredSensors {
    forecast: OwnedFd,
    volumes: Vec<(VolumeSensor, OwnedFd)>,
    system: Option<System>,
}

struct System {
    memory_bytes: u64,
    processors: Vec<usize>,
    statistics: [File; 3],
    figures: ProcFiles,
}

impl Inheritance {
    fn add(&mut self, descriptor: impl Into<OwnedFd>) -> RawFd {
        self.0.push(descriptor.into());
        RawFd::try_from(self.0.len() - 1).unwrap_or(RawFd::MAX)
    }
}

impl GatheredSensors {
    pub fn new(storage: &Storage<'_>) -> Result<Self> {
        let forecast = storage.forecast.try_clone_to_owned().step("copy a descriptor")?;
        Ok(Self { forecast, volumes: Vec::new(), system: None })
    }

    /// `mount` shows the subvolume `volume` to the guest, of whose `size` this session may write `quota`.
    pub fn add_volume(
        &mut self,
        storage: &Storage<'_>,
        volume: &Path,
        mount: &OwnedFd,
        size: u64,
        quota: u64,
    ) -> Result<()> {
        let step = "find a volume's quota";
        // It is the root of a mount of its own, so `..` leads to no other volume's.
        let group = mounts::copy(storage.pool.quota_group(&File::open(volume).step(step)?)?)?;
        mounts::restrict(&group, INERT | READ_ONLY)?;
        let device = rustix::fs::fstat(mount).step(step)?.st_dev;
        self.volumes.push((
            VolumeSensor { device, quota_group: -1, size, inherited: size.saturating_sub(quota) },
            group,
        ));
        Ok(())
    }

    pub fn add_system(
        &mut self,
        plan: &LaunchPlan<'_>,
        processors: &Processors<'_>,
        figures: ProcFiles,
    ) -> Result<()> {
        let (memory_bytes, processors) = (plan.limits.memory_bytes, processors.numbers.clone());
        self.system =
            Some(System { memory_bytes, processors, statistics: plan.group.open_statistics()?, figures });
        Ok(())
    }

    pub fn hand_over(self, listener: OwnedFd, inheritance: &mut Inheritance) -> Sensors {
        let (listener, forecast) = (inheritance.add(listener), inheritance.add(self.forecast));
        let volume = |(sensor, group)| VolumeSensor { quota_group: inheritance.add(group), ..sensor };
        let volumes = self.volumes.into_iter().map(volume).collect();
        let system = self.system.map(|System { memory_bytes, processors, statistics, figures }| {
            let [memory_usage, memory_statistics, cpu_statistics] =
                statistics.map(|file| inheritance.add(file));
            let (meminfo, stat) = (inheritance.add(figures.meminfo), inheritance.add(figures.stat));
            SystemSensors {
                memory_bytes,
                processors,
                memory_usage,
                memory_statistics,
                cpu_statistics,
                meminfo,
                stat,
            }
        });
        Sensors { listener, forecast, volumes, system }
    }
}
