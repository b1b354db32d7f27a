//! How much room the sandbox's disk and drives have.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::{io, iter};

use forkyard_linux::seccomp::notify::SpaceFigures;
use forkyard_linux::spawn::inherit;
use forkyard_protocol::datagram::{self, Datagram};
use forkyard_protocol::sensors::{QUOTA_CHARGES, Sensors, VolumeSensor, VolumeSource};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SocketFlags;

pub struct VolumeSensors {
    forecast: File,
    /// Each with its quota group.
    known: Vec<(VolumeSensor, OwnedFd)>,
}

impl VolumeSensors {
    /// Takes the descriptors now. In a standby, what this gives waits until the sandbox has its files.
    pub fn inherit(sensors: &Sensors) -> io::Result<impl FnOnce() -> io::Result<Self> + use<>> {
        let forecast = inherit(sensors.forecast)?.into();
        let (mut known, mut awaited) = (Vec::new(), None);
        match &sensors.volumes {
            VolumeSource::Inherited(volumes) => {
                for &(volume, group) in volumes {
                    known.push((volume, inherit(group)?));
                }
            }
            VolumeSource::Awaited(listener) => awaited = Some(inherit(*listener)?),
        }
        Ok(move || Ok(Self { forecast, known: awaited.map_or(Ok(known), receive)? }))
    }

    /// Fails for a file on any other filesystem.
    pub fn space_of(&self, file: impl AsFd) -> io::Result<SpaceFigures> {
        let device = rustix::fs::fstat(file)?.st_dev;
        let (volume, group) =
            self.known.iter().find(|(volume, _)| volume.device == device).ok_or(Errno::XDEV)?;
        let read = |name| {
            let file = File::from(rustix::fs::openat(group, name, OFlags::CLOEXEC, Mode::empty())?);
            io::read_to_string(file)?.trim().parse::<u64>().map_err(io::Error::other)
        };
        let charged = QUOTA_CHARGES.into_iter().map(read).sum::<io::Result<u64>>()?;
        let mut forecast = u64::MAX.to_le_bytes();
        self.forecast.read_at(&mut forecast, 0)?;
        Ok(space(volume, charged, read("max_referenced")?, u64::from_le_bytes(forecast)))
    }
}

fn receive(listener: OwnedFd) -> io::Result<Vec<(VolumeSensor, OwnedFd)>> {
    let keeper = rustix::net::accept_with(listener, SocketFlags::CLOEXEC)?;
    let sent = iter::from_fn(|| datagram::receive(&keeper).transpose());
    let decode = |mut sent: Datagram| Ok((sent.decode()?, sent.descriptors.pop().ok_or(Errno::BADF)?));
    sent.map(|sent| sent.and_then(decode)).collect()
}

/// The size is the volume's limit, or less if the project or the host would run out first.
fn space(volume: &VolumeSensor, charged: u64, quota: u64, forecast: u64) -> SpaceFigures {
    let available = quota.saturating_sub(charged).min(forecast).min(volume.size);
    let used = volume.inherited.saturating_add(charged).min(volume.size - available);
    SpaceFigures { size: used + available, used, available }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_of_the_limits_counts() {
        let volume = VolumeSensor { device: 0, size: 100, inherited: 10 };
        assert_eq!(space(&volume, 20, 90, u64::MAX), SpaceFigures { size: 100, used: 30, available: 70 });
        assert_eq!(space(&volume, 20, 90, 5), SpaceFigures { size: 35, used: 30, available: 5 });
        assert_eq!(space(&volume, 95, 90, 5), SpaceFigures { size: 100, used: 100, available: 0 });
        // The quota has been raised for files that were deleted, and that a snapshot still holds.
        assert_eq!(space(&volume, 80, 160, u64::MAX), SpaceFigures { size: 100, used: 20, available: 80 });
    }
}
