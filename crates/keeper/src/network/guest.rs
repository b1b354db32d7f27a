//! A guest's network namespace and its link. This is on the path of every start.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use forkyard_linux::net::attach_tap;
use forkyard_linux::net::changes::{self, LinkEnd};
use forkyard_linux::net::netlink::Netlink;
use forkyard_protocol::{GATEWAY_ADDRESS, GATEWAY_HARDWARE_ADDRESS, GUEST_HARDWARE_ADDRESS, Slot, SlotLink};
use rustix::rand::GetRandomFlags;

use super::{IoContext, namespace};

const GUEST_LINK_NAME: &str = "eth0";

/// The host owns the namespace, so not even a guest's root has the capability to bind a low port, or for `ping`.
const SYSCTLS: &[(&str, &str)] =
    &[("ipv4/ip_unprivileged_port_start", "0"), ("ipv4/ping_group_range", "0 2147483647")];

/// Moves the caller from the gateway's namespace into `given` or a new one, and links the two.
pub fn link_to_gateway(link: SlotLink, given: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let gateway = Netlink::open().step("open a netlink socket in the gateway")?;
    given.map_or_else(namespace::enter_new, namespace::enter)?;
    namespace::configure(SYSCTLS)?;
    let guest = Netlink::open().step("open a netlink socket in the guest")?;

    let name = unique_link_name(link.slot)?;
    gateway.apply(&[changes::link_to_caller(
        LinkEnd { name: &name, hardware_address: GATEWAY_HARDWARE_ADDRESS, group: link.group() },
        LinkEnd { name: GUEST_LINK_NAME, hardware_address: GUEST_HARDWARE_ADDRESS, group: 0 },
    )])?;

    let far = guest.link_index(GUEST_LINK_NAME).step("find the guest's end of its link")?;
    guest.apply(&changes::join(far, link.guest_address(), GATEWAY_ADDRESS, GATEWAY_HARDWARE_ADDRESS))?;
    route(&gateway, gateway.link_index(&name).step("find the gateway's end of the link")?, link)
}

/// Makes a virtual machine's link in the gateway's namespace, where the caller is.
pub fn tap(slot: Slot) -> io::Result<OwnedFd> {
    let gateway = Netlink::open().step("open a netlink socket in the gateway")?;
    let name = unique_link_name(slot)?;
    let tap = attach_tap(&name).step("create a TAP device with /dev/net/tun")?;
    let link = gateway.link_index(&name).step("find the TAP device")?;
    gateway.apply(&[changes::raise_tap(link, GATEWAY_HARDWARE_ADDRESS)])?;
    route(&gateway, link, SlotLink::direct(slot))?;
    Ok(tap)
}

fn route(gateway: &Netlink, index: u32, link: SlotLink) -> io::Result<()> {
    gateway.apply(&[
        // The kernel looks this up after the ruleset has translated a packet.
        changes::add_neighbour(index, link.guest_address(), GUEST_HARDWARE_ADDRESS),
        // Taking over the route also cuts off the slot's last link, whose source check now fails.
        changes::route_host(index, link.slot.address()),
    ])
}

/// The kernel may still be tearing down the slot's last link, so the slot alone is not enough.
fn unique_link_name(slot: Slot) -> io::Result<String> {
    let mut random = [0; 4];
    rustix::rand::getrandom(&mut random, GetRandomFlags::INSECURE).step("choose a link's name")?;
    Ok(format!("g{slot}-{:08x}", u32::from_ne_bytes(random)))
}
