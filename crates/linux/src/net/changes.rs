//! The netlink requests that build the gateway's and the guests' networks, laid out as `rtnetlink(7)` describes.

use std::net::Ipv4Addr;

use super::netlink::{NetlinkBody, NetlinkChange};

/// The index of `lo` in every namespace.
pub const LOOPBACK: u32 = 1;

/// Guests' packets never cross a wire, so links carry the largest that IPv4 has, and the server
/// meets no fragments.
const MTU: u32 = 65_535;
/// A TAP device counts the Ethernet header against the same limit.
pub const TAP_MTU: u32 = MTU - 14;

// What `libc` lacks, or has in another width than the message.
const AF_INET: u8 = 2;
const IFF_UP: u32 = 1;
const VETH_INFO_PEER: u16 = 1;
const RTNH_F_ONLINK: u32 = 4;
const FRA_FWMARK: u16 = 10;
const FR_ACT_TO_TBL: u8 = 1;

/// One end of a veth pair.
#[derive(Debug)]
pub struct LinkEnd<'a> {
    pub name: &'a str,
    pub hardware_address: [u8; 6],
    pub group: u32,
}

impl LinkEnd<'_> {
    fn describe(&self, flags: u32) -> NetlinkBody {
        link(0, flags)
            .with(libc::IFLA_IFNAME, format!("{}\0", self.name))
            .with(libc::IFLA_ADDRESS, self.hardware_address)
            .with(libc::IFLA_GROUP, self.group.to_ne_bytes())
            .with(libc::IFLA_MTU, MTU.to_ne_bytes())
            // By default the kernel makes a queue for each processor, and then waits to remove all but one.
            .with(libc::IFLA_NUM_TX_QUEUES, 1_u32.to_ne_bytes())
            .with(libc::IFLA_NUM_RX_QUEUES, 1_u32.to_ne_bytes())
    }
}

/// Makes a veth pair: `near` is up in the socket's namespace, and `far` is down in the calling thread's.
pub fn link_to_caller(near: LinkEnd, far: LinkEnd) -> NetlinkChange {
    let caller = rustix::thread::gettid().as_raw_pid();
    let peer = far.describe(0).with(libc::IFLA_NET_NS_PID, caller.to_ne_bytes());
    let veth = NetlinkBody::default()
        .with(libc::IFLA_INFO_KIND, "veth")
        .with(libc::IFLA_INFO_DATA, NetlinkBody::default().with(VETH_INFO_PEER, peer));
    NetlinkChange::create(
        "create a veth pair",
        libc::RTM_NEWLINK,
        &near.describe(IFF_UP).with(libc::IFLA_LINKINFO, veth),
    )
}

pub fn raise_link(index: u32) -> NetlinkChange {
    NetlinkChange::alter("bring a link up", libc::RTM_SETLINK, &link(index, IFF_UP))
}

pub fn raise_tun(index: u32, queue_length: u32) -> NetlinkChange {
    let body = link(index, IFF_UP)
        .with(libc::IFLA_MTU, MTU.to_ne_bytes())
        .with(libc::IFLA_TXQLEN, queue_length.to_ne_bytes());
    NetlinkChange::alter("bring the TUN device up", libc::RTM_SETLINK, &body)
}

pub fn raise_tap(index: u32, hardware_address: [u8; 6]) -> NetlinkChange {
    let body = link(index, IFF_UP)
        .with(libc::IFLA_ADDRESS, hardware_address)
        .with(libc::IFLA_MTU, TAP_MTU.to_ne_bytes());
    NetlinkChange::alter("bring the TAP device up", libc::RTM_SETLINK, &body)
}

/// All of a guest's own network: its loopback, and one link with a router at the other end.
pub fn join(link: u32, address: Ipv4Addr, router: Ipv4Addr, router_hardware: [u8; 6]) -> [NetlinkChange; 5] {
    [
        raise_link(LOOPBACK),
        raise_link(link),
        add_address(link, address),
        add_neighbour(link, router, router_hardware),
        route_all_via(link, router),
    ]
}

fn add_address(link: u32, address: Ipv4Addr) -> NetlinkChange {
    // `struct ifaddrmsg`: family, prefix length, flags, scope, link.
    let body = NetlinkBody::new(&[&[AF_INET, 32, 0, libc::RT_SCOPE_UNIVERSE], &link.to_ne_bytes()])
        .with(libc::IFA_LOCAL, address.octets());
    NetlinkChange::create("add an address", libc::RTM_NEWADDR, &body)
}

/// Permanent entries do not count towards the host-wide limit of about 1,000 neighbours.
pub fn add_neighbour(link: u32, address: Ipv4Addr, hardware_address: [u8; 6]) -> NetlinkChange {
    // `struct ndmsg`: family and padding, link, state, flags and type.
    let body = NetlinkBody::new(&[
        &[AF_INET, 0, 0, 0],
        &link.to_ne_bytes(),
        &libc::NUD_PERMANENT.to_ne_bytes(),
        &[0, 0],
    ])
    .with(libc::NDA_DST, address.octets())
    .with(libc::NDA_LLADDR, hardware_address);
    NetlinkChange::replace("add a neighbour", libc::RTM_NEWNEIGH, &body)
}

pub fn route_host(link: u32, address: Ipv4Addr) -> NetlinkChange {
    let body = RouteHeader { prefix_length: 32, ..RouteHeader::ON_LINK }
        .through(link)
        .with(libc::RTA_DST, address.octets());
    NetlinkChange::replace("add the route to a guest", libc::RTM_NEWROUTE, &body)
}

fn route_all_via(link: u32, router: Ipv4Addr) -> NetlinkChange {
    let route = RouteHeader { scope: libc::RT_SCOPE_UNIVERSE, flags: RTNH_F_ONLINK, ..RouteHeader::ON_LINK };
    let body = route.through(link).with(libc::RTA_GATEWAY, router.octets());
    NetlinkChange::create("add a default route", libc::RTM_NEWROUTE, &body)
}

pub fn route_all_into(link: u32, table: u8) -> NetlinkChange {
    let body = RouteHeader { table, ..RouteHeader::ON_LINK }.through(link);
    NetlinkChange::create("add the route to the server", libc::RTM_NEWROUTE, &body)
}

pub fn deliver_all_locally(table: u8) -> NetlinkChange {
    let body =
        RouteHeader { table, scope: libc::RT_SCOPE_HOST, kind: libc::RTN_LOCAL, ..RouteHeader::ON_LINK }
            .through(LOOPBACK);
    NetlinkChange::create("add the route to the listener", libc::RTM_NEWROUTE, &body)
}

/// Routes the packets that carry `mark` by the table of the same number.
pub fn select_table_by_mark(mark: u8) -> NetlinkChange {
    // `struct fib_rule_hdr`: family, two prefix lengths, type of service, table, padding, action, flags.
    let body = NetlinkBody::new(&[&[AF_INET, 0, 0, 0, mark, 0, 0, FR_ACT_TO_TBL], &[0; 4]])
        .with(FRA_FWMARK, u32::from(mark).to_ne_bytes());
    NetlinkChange::create("add a policy routing rule", libc::RTM_NEWRULE, &body)
}

/// `struct ifinfomsg`: family and type, index, flags, and which flags to change.
fn link(index: u32, flags: u32) -> NetlinkBody {
    NetlinkBody::new(&[&[0; 4], &index.to_ne_bytes(), &flags.to_ne_bytes(), &flags.to_ne_bytes()])
}

/// The fields of `struct rtmsg` that vary here.
struct RouteHeader {
    prefix_length: u8,
    table: u8,
    scope: u8,
    kind: u8,
    flags: u32,
}

impl RouteHeader {
    const ON_LINK: Self = Self {
        prefix_length: 0,
        table: libc::RT_TABLE_MAIN,
        scope: libc::RT_SCOPE_LINK,
        kind: libc::RTN_UNICAST,
        flags: 0,
    };

    fn through(self, link: u32) -> NetlinkBody {
        let Self { prefix_length, table, scope, kind, flags } = self;
        NetlinkBody::new(&[
            &[AF_INET, prefix_length, 0, 0, table, libc::RTPROT_STATIC, scope, kind],
            &flags.to_ne_bytes(),
        ])
        .with(libc::RTA_OIF, link.to_ne_bytes())
    }
}
