//! What the gateway namespace contains. All but [`create`] expect the caller to be inside it.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use forkyard_linux::net::netlink::Netlink;
use forkyard_linux::net::{attach_persistent_tun, changes, set_transparent};
use forkyard_protocol::{PORTABLE_ADDRESS, Slot, SlotLink};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::IoContext;
use super::namespace::{self, Namespace};

const RULESET: &str = include_str!("gateway.nft");
const TUN_NAME: &str = "server";
/// How many packets may wait for the server: a few times the burst that the ruleset allows one guest.
const TUN_QUEUE_LENGTH: u32 = 4096;
const LISTENER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1);
const LISTENER_BACKLOG: i32 = 4096;

/// Packet marks. Each is also the number of the routing table that it selects.
const TO_SERVER: u8 = 1;
const TO_LISTENER: u8 = 2;

/// How long a killed server may take to let go of the TUN device and the listener.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);
const HANDOVER_POLL: Duration = Duration::from_millis(10);

/// A new namespace copies the host's IPv4 settings.
const SYSCTLS: &[(&str, &str)] = &[
    // With it, a SYN whose ports match a closed connection's is given to that socket, and then cannot be forwarded.
    ("ipv4/ip_early_demux", "0"),
    // These checks would drop the packets that the server writes in other hosts' names. The ruleset has its own.
    ("ipv4/conf/all/rp_filter", "0"),
    ("ipv4/conf/default/rp_filter", "0"),
    ("ipv4/conf/all/src_valid_mark", "0"),
    ("ipv4/conf/default/src_valid_mark", "0"),
    ("ipv4/conf/default/forwarding", "1"),
];

/// Makes a complete gateway namespace, and leaves the caller in it.
pub fn create() -> io::Result<Namespace> {
    namespace::enter_new()?;
    namespace::configure(SYSCTLS)?;
    attach_persistent_tun(TUN_NAME).step("create a TUN device with /dev/net/tun")?;
    let netlink = Netlink::open().step("open a netlink socket")?;
    let tun = netlink.link_index(TUN_NAME).step("find the TUN device")?;
    netlink.apply(&[
        changes::raise_link(changes::LOOPBACK),
        changes::raise_tun(tun, TUN_QUEUE_LENGTH),
        changes::route_all_into(tun, TO_SERVER),
        changes::select_table_by_mark(TO_SERVER),
        changes::deliver_all_locally(TO_LISTENER),
        changes::select_table_by_mark(TO_LISTENER),
    ])?;
    load_ruleset()?;
    Namespace::current()
}

/// Brings a namespace that an earlier release may have made up to date.
pub fn update() -> io::Result<()> {
    namespace::configure(SYSCTLS)?;
    load_ruleset()
}

/// Loads the ruleset, or replaces it atomically.
fn load_ruleset() -> io::Result<()> {
    let mut script = File::from(memfd_create("ruleset", MemfdFlags::CLOEXEC).step("make a file for nft")?);
    script.write_all(ruleset().as_bytes()).and_then(|()| script.rewind()).step("write the ruleset")?;
    let output = Command::new("nft")
        .args(["--file", "-"])
        .env_clear()
        .env("PATH", crate::host::PROGRAM_PATH)
        .stdin(script)
        .stdout(Stdio::null())
        .output()
        .step("run nft, from the package nftables")?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim())).step("load the gateway's ruleset")
}

fn ruleset() -> String {
    let entry = |slot| format!("{} : {}", SlotLink::translated(slot).group(), Slot::address(slot));
    let (port, addresses) = (LISTENER.port(), Slot::all().map(entry).collect::<Vec<_>>().join(", "));
    format!(
        "define TUN = \"{TUN_NAME}\"; define LISTENER_PORT = {port}; \
         define TO_SERVER = {TO_SERVER}; define TO_LISTENER = {TO_LISTENER}; \
         define PORTABLE_ADDRESS = {PORTABLE_ADDRESS}; define SLOT_ADDRESSES = {{ {addresses} }}; {RULESET}"
    )
}

pub fn open_endpoints() -> io::Result<[OwnedFd; 2]> {
    let tun =
        retry_while_in_use(|| attach_persistent_tun(TUN_NAME)).step("attach to the gateway's TUN device")?;
    let listener = retry_while_in_use(listen).step("open the gateway's listener")?;
    Ok([tun, listener])
}

fn listen() -> io::Result<OwnedFd> {
    let socket =
        rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    set_transparent(&socket)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &LISTENER)?;
    rustix::net::listen(&socket, LISTENER_BACKLOG)?;
    Ok(socket)
}

/// Repeats `open` while the last server, which may still be exiting, holds what it opens.
fn retry_while_in_use(open: impl Fn() -> io::Result<OwnedFd>) -> io::Result<OwnedFd> {
    let deadline = Instant::now() + HANDOVER_TIMEOUT;
    let is_held =
        |error: &io::Error| matches!(error.kind(), io::ErrorKind::ResourceBusy | io::ErrorKind::AddrInUse);
    loop {
        match open() {
            Err(error) if is_held(&error) && Instant::now() < deadline => thread::sleep(HANDOVER_POLL),
            outcome => return outcome,
        }
    }
}
