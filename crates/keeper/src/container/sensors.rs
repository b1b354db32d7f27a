//! Gathering a sandbox's [sensors](forkyard_protocol::sensors), while the host's files are still in reach.

use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};

use forkyard_protocol::sensors::{Sensors, SystemSensors, VolumeSensor, VolumeSource};

use super::processors::Processors;
use super::system::ProcFiles;
use crate::error::Result;
use crate::plan::LaunchPlan;

/// The descriptors that PID 1 starts with, in order.
#[derive(Default)]
pub struct Inheritance(pub Vec<OwnedFd>);

/// [`Sensors`] whose descriptors have no numbers yet.
pub struct GatheredSensors {
    forecast: OwnedFd,
    volumes: GatheredVolumes,
    system: Option<System>,
}

/// The same for a [`VolumeSource`].
pub enum GatheredVolumes {
    Mounted(Vec<(VolumeSensor, OwnedFd)>),
    Awaited(OwnedFd),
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
    pub fn new(forecast: OwnedFd, volumes: GatheredVolumes) -> Self {
        Self { forecast, volumes, system: None }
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
        let volumes = match self.volumes {
            GatheredVolumes::Mounted(volumes) => VolumeSource::Inherited(
                volumes.into_iter().map(|(sensor, group)| (sensor, inheritance.add(group))).collect(),
            ),
            GatheredVolumes::Awaited(listener) => VolumeSource::Awaited(inheritance.add(listener)),
        };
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
