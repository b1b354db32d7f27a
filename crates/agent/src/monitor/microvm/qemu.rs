//! QEMU's command line, which is the whole list of what a guest can talk to.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use forkyard_linux::net::changes::TAP_MTU;
use forkyard_protocol::agent::{INVOCATION_VARIABLE, Invocation};
use forkyard_protocol::engine::VmInit;
use forkyard_protocol::vm::{self, ROOT_TAG};
use forkyard_protocol::{GUEST_HARDWARE_ADDRESS, HOSTNAME};

use super::{inheritable, initramfs};
use crate::monitor::programs::Programs;

/// QEMU's user and group in the jail.
const NOBODY: u32 = 65_534;

const OPTIONS: [(&str, &str); 15] = [
    ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"),
    ("-machine", "microvm,memory-backend=ram,acpi=on,rtc=on,pcie=off,usb=off,dump-guest-core=off"),
    ("-global", "virtio-mmio.force-legacy=off"),
    ("-display", "none"),
    // The console carries only the init's reason for failing.
    ("-serial", "stdio"),
    ("-L", "/boot"),
    ("-bios", "qboot.rom"),
    ("-kernel", "/boot/vmlinux"),
    ("-initrd", initramfs::PATH),
    ("-device", "virtio-serial-device,max_ports=2"),
    ("-device", "virtserialport,chardev=line,nr=1"),
    // A full quota is an error for the guest to see, and no reason to pause it.
    ("-device", "virtio-blk-device,drive=scratch,werror=report,rerror=report"),
    // As on the root, only a snapshot is durable: a flush would stall the neighbours.
    ("-blockdev", "file,node-name=scratch,filename=/dev/fdset/1,locking=off,discard=unmap,cache.no-flush=on"),
    // This gives the guest's free memory back to the host.
    ("-device", "virtio-balloon-device,free-page-reporting=on"),
    ("-action", "reboot=shutdown"),
];

const KERNEL_OPTIONS: &str = "console=ttyS0 loglevel=0 panic=-1 reboot=t";
/// An emulated processor does not speculate, and checking its timers or the ciphers takes seconds.
const EMULATED_KERNEL_OPTIONS: &str = "tsc=reliable no_timer_check mitigations=off cryptomgr.notests";

pub enum Processor {
    Kvm(OwnedFd),
    Emulated { kilohertz: u128 },
}

pub struct Devices {
    pub processor: Processor,
    /// Connected to virtiofsd.
    pub root: OwnedFd,
    pub line: OwnedFd,
    pub tap: OwnedFd,
    pub scratch: OwnedFd,
}

pub fn start(init: VmInit, devices: Devices, programs: &Programs) -> io::Result<()> {
    let mut lent = Vec::new();
    let mut lend = |descriptor| inheritable(descriptor).map(|copy| lent.push_mut(copy).as_raw_fd());
    let invocation = serde_json::to_string(&Invocation::Init(init))?;
    let mut kernel = format!("{KERNEL_OPTIONS} hostname={HOSTNAME} {INVOCATION_VARIABLE}={invocation}");
    let mut options = match devices.processor {
        Processor::Kvm(kvm) => vec![
            ("-add-fd", format!("fd={},set=2", lend(kvm)?)),
            ("-accel", "kvm,device=/dev/fdset/2".to_owned()),
            // A guest gets no hypervisor of its own.
            ("-cpu", "host,vmx=off,svm=off".to_owned()),
        ],
        Processor::Emulated { kilohertz } => {
            kernel = format!("{kernel} {EMULATED_KERNEL_OPTIONS} tsc_early_khz={kilohertz}");
            // Nehalem is the oldest processor that Node accepts; newer instructions are slower to emulate.
            vec![("-accel", "tcg,tb-size=192".to_owned()), ("-cpu", "Nehalem-v1,rdrand=on".to_owned())]
        }
    };
    let address = GUEST_HARDWARE_ADDRESS.map(|byte| format!("{byte:02x}")).join(":");
    options.extend([
        ("-append", kernel),
        ("-smp", init.limits.vcpus.to_string()),
        ("-object", format!("memory-backend-memfd,id=ram,size={},share=on", vm::memory_bytes(init.limits))),
        ("-add-fd", format!("fd={},set=1", lend(devices.scratch)?)),
        ("-chardev", format!("socket,id=line,fd={}", lend(devices.line)?)),
        ("-chardev", format!("socket,id=root,fd={}", lend(devices.root)?)),
        ("-device", format!("vhost-user-fs-device,chardev=root,tag={ROOT_TAG}")),
        ("-netdev", format!("tap,id=link,fd={}", lend(devices.tap)?)),
        ("-device", format!("virtio-net-device,netdev=link,mac={address},host_mtu={TAP_MTU}")),
    ]);

    let mut command = Command::new("/usr/bin/qemu-system-x86_64");
    command.uid(NOBODY).gid(NOBODY).args(["-nodefaults", "-no-user-config"]);
    for (name, value) in
        OPTIONS.into_iter().chain(options.iter().map(|(name, value)| (*name, value.as_str())))
    {
        command.args([name, value]);
    }
    programs.start(&mut command)
}
