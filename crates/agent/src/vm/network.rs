//! The guest's end of its link, as the keeper sets up a container's.

use std::{fs, io};

use forkyard_linux::IoContext;
use forkyard_linux::net::changes;
use forkyard_linux::net::netlink::Netlink;
use forkyard_protocol::{GATEWAY_ADDRESS, GATEWAY_HARDWARE_ADDRESS, Slot};

pub fn connect(slot: Slot) -> io::Result<()> {
    fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1").step("turn IPv6 off")?;
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").step("open the low ports")?;
    fs::write("/proc/sys/net/ipv4/ping_group_range", "0 2147483647").step("let users ping")?;
    let netlink = Netlink::open().step("open a netlink socket")?;
    let link = netlink.link_index("eth0").step("find the link")?;
    netlink.apply(&changes::join(link, slot.address(), GATEWAY_ADDRESS, GATEWAY_HARDWARE_ADDRESS))
}
