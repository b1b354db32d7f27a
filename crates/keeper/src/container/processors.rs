//! The processors that a sandbox runs on, and is shown.
//!
//! It sees a machine on which all the others are offline. They keep the host's numbers, so that what a program
//! reads agrees with its affinity and with `sched_getcpu`.

use std::os::fd::OwnedFd;

use rustix::thread::CpuSet;

use crate::error::{ErrorContext, Result};
use crate::host;
use crate::mounts::{self, INERT, READ_ONLY, make_directory, make_file, mount_on_new};
use crate::plan::LaunchPlan;

const DIRECTORY: &str = "devices/system/cpu";
/// These size programs' tables by the highest number that a processor can have.
const COPIED: [&str; 2] = ["possible", "kernel_max"];

/// What the host says of its processors. Asking can interrupt every one of them, so it is done once.
pub struct HostProcessors {
    cpuinfo: String,
    copied: Vec<(&'static str, String)>,
}

pub struct Processors<'a> {
    host: &'a HostProcessors,
    /// In order.
    pub numbers: Vec<usize>,
}

impl HostProcessors {
    pub fn read() -> Result<Self> {
        let copy = |name| Ok((name, host::read(format!("/sys/{DIRECTORY}/{name}"))?));
        Ok(Self {
            cpuinfo: host::read("/proc/cpuinfo")?,
            copied: COPIED.into_iter().map(copy).collect::<Result<_>>()?,
        })
    }

    pub fn choose(&self, plan: &LaunchPlan<'_>) -> Result<Processors<'_>> {
        let allowed = rustix::thread::sched_getaffinity(None).step("read the CPU affinity")?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
        let mut numbers =
            Vec::from_iter(share(&allowed, plan.slot.number().into(), plan.limits.vcpus as usize));
        numbers.sort_unstable();
        Ok(Processors { host: self, numbers })
    }
}

impl Processors<'_> {
    pub fn set_affinity(&self) -> Result<()> {
        let mut chosen = CpuSet::new();
        self.numbers.iter().for_each(|cpu| chosen.set(*cpu));
        rustix::thread::sched_setaffinity(None, &chosen).step("set the CPU affinity")
    }

    pub fn cpuinfo(&self) -> String {
        let is_shown = |block: &&str| {
            let number = block.lines().filter_map(entry).find(|(name, _)| *name == "processor");
            number.is_none_or(|(_, number)| number.parse().is_ok_and(|number| self.numbers.contains(&number)))
        };
        let shown = self.host.cpuinfo.split_inclusive("\n\n").filter(is_shown).flat_map(str::lines);
        let counted = |line: &str| match entry(line) {
            Some((name @ ("siblings" | "cpu cores"), _)) => format!("{name}\t: {}\n", self.numbers.len()),
            _ => format!("{line}\n"),
        };
        shown.map(counted).collect()
    }

    /// Fills their directory in a sandbox's `/sys`.
    pub fn describe(&self, sys: &OwnedFd) -> Result<()> {
        ["devices", "devices/system", DIRECTORY].iter().try_for_each(|name| make_directory(sys, name))?;
        let list = format!("{}\n", ranges(&self.numbers));
        let own = [("online", list.as_str()), ("present", list.as_str())];
        for (name, text) in self.host.copied.iter().map(|(name, text)| (*name, text.as_str())).chain(own) {
            make_file(sys, &format!("{DIRECTORY}/{name}"), text)?;
        }
        for name in self.numbers.iter().map(|number| format!("{DIRECTORY}/cpu{number}")) {
            let processor = mounts::copy(format!("/sys/{name}"))?;
            mounts::restrict(&processor, INERT | READ_ONLY)?;
            mount_on_new(processor, sys, &name)?;
        }
        Ok(())
    }
}

fn entry(line: &str) -> Option<(&str, &str)> {
    line.split_once(':').map(|(name, value)| (name.trim(), value.trim()))
}

/// As the kernel writes a list: `0-2,5`.
fn ranges(numbers: &[usize]) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(numbers.chunk_by(|earlier, later| earlier + 1 == *later).map(range)).join(",")
}

/// Neighbouring slots get neighbouring runs of processors.
fn share(allowed: &[usize], slot: usize, vcpus: usize) -> impl Iterator<Item = usize> {
    let count = vcpus.clamp(1, allowed.len());
    allowed.iter().copied().cycle().skip(slot * count % allowed.len()).take(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_spread_over_the_allowed_processors() {
        let share = |slot, vcpus| share(&[0, 2, 4, 6, 7], slot, vcpus).collect::<Vec<_>>();
        assert_eq!([share(0, 2), share(1, 2), share(2, 2)], [[0, 2], [4, 6], [7, 0]]);
        assert_eq!(share(3, 32), [0, 2, 4, 6, 7]);
        assert_eq!(share(6, 0), [2]);
    }

    #[test]
    fn only_a_sandboxs_own_processors_are_described() {
        let block = |number: usize, cores: usize| format!("processor\t: {number}\ncpu cores\t: {cores}\n\n");
        let cpuinfo = String::from_iter((0..12).map(|number| block(number, 12))) + "Hardware\t: board\n";
        let host = HostProcessors { cpuinfo, copied: Vec::new() };
        let shown = Processors { host: &host, numbers: vec![1, 11] }.cpuinfo();
        assert_eq!(shown, format!("{}{}Hardware\t: board\n", block(1, 2), block(11, 2)));
        assert_eq!(ranges(&[0, 1, 2, 5, 10, 11]), "0-2,5,10-11");
    }
}
