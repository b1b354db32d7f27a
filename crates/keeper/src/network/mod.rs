//! The gateway namespace, and each guest's link into it.
//!
//! ```text
//! guest: eth0 ──veth──▶ gateway namespace ──▶ TUN device ─────────────▶ server
//!                       (no uplink)       ──▶ transparent listener ──▶
//! ```
//!
//! The gateway namespace has no address and no way out but two descriptors that the server holds, so
//! a dead server means no network, and the host's firewall and routes are never touched. A bind mount
//! keeps the namespace, and with it every guest's link, while no keeper runs.

mod gateway;
mod guest;
mod namespace;

use std::fs::{self, File};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use forkyard_linux::IoContext;
use forkyard_protocol::{Slot, SlotLink};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use self::namespace::Namespace;

const PIN_NAME: &str = "gateway.netns";

/// The gateway namespace of one data directory.
#[derive(Debug)]
pub struct Network {
    gateway: Namespace,
    pin: PathBuf,
}

impl Network {
    /// Finds the gateway namespace again, or creates it. Call this in the host's mount namespace.
    pub fn open(keeper_dir: &Path) -> io::Result<Self> {
        let pin = keeper_dir.join(PIN_NAME);
        let gateway = namespace::with_restore(|| match Namespace::pinned_at(&pin)? {
            Some(gateway) => {
                gateway.enter()?;
                gateway::update()?;
                Ok(gateway)
            }
            None => {
                let gateway = gateway::create()?;
                // Pinning comes last, so a half-made namespace dies with the process that was making it.
                File::create(&pin).step(format_args!("create {}", pin.display()))?;
                rustix::mount::mount_bind(namespace::CURRENT, &pin).step("pin the gateway namespace")?;
                Ok(gateway)
            }
        })?;
        Ok(Self { gateway, pin })
    }

    /// Opens the TUN device and the transparent listener, in that order, for a server.
    pub fn open_gateway(&self) -> io::Result<[OwnedFd; 2]> {
        namespace::with_restore(|| {
            self.gateway.enter()?;
            gateway::open_endpoints()
        })
    }

    /// Moves the caller into the network namespace `given`, or a new one, and links that to the gateway.
    ///
    /// The link goes when the namespace does. After a failure the caller may be in the gateway's
    /// namespace, and must not go on to run a guest.
    pub fn enter_guest(&self, link: SlotLink, given: Option<BorrowedFd<'_>>) -> io::Result<()> {
        self.gateway.enter()?;
        guest::link_to_gateway(link, given)
    }

    /// Makes a link to the gateway as `slot`, for a virtual machine. It goes when the descriptor does.
    pub fn open_tap(&self, slot: Slot) -> io::Result<OwnedFd> {
        namespace::with_restore(|| {
            self.gateway.enter()?;
            guest::tap(slot)
        })
    }

    /// Removes the pin from every mount namespace. Can be repeated.
    pub fn release(&self) -> io::Result<()> {
        match rustix::mount::unmount(&self.pin, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(()),
            Ok(()) | Err(Errno::INVAL) => {}
            Err(error) => return Err(error).step("unpin the gateway namespace"),
        }
        // Unlinking a file detaches whatever other mount namespaces have mounted on it.
        fs::remove_file(&self.pin).step(format_args!("remove {}", self.pin.display()))
    }
}

/// Moves the caller into a new network namespace that has no link.
pub fn enter_empty() -> io::Result<()> {
    forkyard_linux::process::unshare(rustix::thread::UnshareFlags::NEWNET)
}

/// Checks that this host can do all of the above, in namespaces that vanish afterwards.
pub fn probe() -> io::Result<()> {
    let slot = Slot::try_from(0).map_err(io::Error::other)?;
    namespace::with_restore(|| {
        let _gateway = gateway::create()?;
        gateway::open_endpoints()?;
        guest::link_to_gateway(SlotLink::direct(slot), None)
    })
}
