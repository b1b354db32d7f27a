//! Reading the packets that guests send, and building the answers. No I/O.

use std::net::{Ipv4Addr, SocketAddrV4};

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::{
    Icmpv4Type, IpHeaders, Ipv4HeaderSlice, NetSlice, PacketBuilder, PacketBuilderStep, SlicedPacket,
    TransportSlice,
};

/// The longest IPv4 packet, which is also the MTU of the guests' links.
pub const MAX_PACKET_SIZE: usize = 65_535;

const TIME_TO_LIVE: u8 = 64;

/// The two ends of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowAddresses {
    pub guest: SocketAddrV4,
    pub remote: SocketAddrV4,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Syn(Syn),
    Datagram(&'a [u8]),
}

/// A request for a connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Syn {
    /// The whole packet: at most 120 bytes of headers.
    pub bytes: Vec<u8>,
    sequence: u32,
}

pub fn source(bytes: &[u8]) -> Option<Ipv4Addr> {
    Ipv4HeaderSlice::from_slice(bytes).ok().map(|header| header.source_addr())
}

/// Gives `None` for whatever is malformed, a fragment, or neither a SYN nor a datagram.
///
/// A SYN that carries data is left out too. Its sender tries again without, as TCP Fast Open requires.
pub fn parse(bytes: &[u8]) -> Option<(FlowAddresses, Packet<'_>)> {
    let sliced = SlicedPacket::from_ip(bytes).ok()?;
    let NetSlice::Ipv4(ip) = sliced.net? else { return None };
    let (guest_port, remote_port, packet) = match sliced.transport? {
        TransportSlice::Tcp(tcp) if tcp.syn() && !tcp.ack() && !tcp.rst() => {
            let syn = Syn { bytes: bytes.to_vec(), sequence: tcp.sequence_number() };
            let is_bare = bytes.len() == ip.header().slice().len() + tcp.header_len();
            is_bare.then_some((tcp.source_port(), tcp.destination_port(), Packet::Syn(syn)))?
        }
        TransportSlice::Udp(udp) => {
            (udp.source_port(), udp.destination_port(), Packet::Datagram(udp.payload()))
        }
        _ => return None,
    };
    let guest = SocketAddrV4::new(ip.header().source_addr(), guest_port);
    let remote = SocketAddrV4::new(ip.header().destination_addr(), remote_port);
    Some((FlowAddresses { guest, remote }, packet))
}

/// Packets from the remote end to the guest. Each is `None` if it would be too long for IPv4.
impl FlowAddresses {
    /// Refuses a connection.
    pub fn reset(self, syn: &Syn) -> Option<Vec<u8>> {
        let tcp = self.towards_guest().tcp(self.remote.port(), self.guest.port(), 0, 0);
        let mut packet = Vec::new();
        tcp.rst().ack(syn.sequence.wrapping_add(1)).write_to_vec(&mut packet, &[]).ok()?;
        Some(packet)
    }

    pub fn datagram(self, payload: &[u8]) -> Option<Vec<u8>> {
        let udp = self.towards_guest().udp(self.remote.port(), self.guest.port());
        let mut packet = Vec::with_capacity(udp.size(payload.len()));
        udp.write_to_vec(&mut packet, payload).ok()?;
        Some(packet)
    }

    /// Refuses a datagram, so that a connected socket fails at once instead of timing out.
    pub fn port_unreachable(self, guest_address: Ipv4Addr) -> Option<Vec<u8>> {
        // The guest's kernel finds the socket by the quoted headers, which the ruleset does not translate.
        let sender = SocketAddrV4::new(guest_address, self.guest.port());
        let quoted = Self { guest: self.remote, remote: sender }.datagram(&[])?;
        let icmp =
            self.towards_guest().icmpv4(Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::Port));
        let mut packet = Vec::new();
        icmp.write_to_vec(&mut packet, &quoted).ok()?;
        Some(packet)
    }

    fn towards_guest(self) -> PacketBuilderStep<IpHeaders> {
        PacketBuilder::ipv4(self.remote.ip().octets(), self.guest.ip().octets(), TIME_TO_LIVE)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::tests::seeded;

    fn any_ends() -> impl Strategy<Value = FlowAddresses> {
        any::<(SocketAddrV4, SocketAddrV4)>().prop_map(|(guest, remote)| FlowAddresses { guest, remote })
    }

    fn reversed(ends: FlowAddresses) -> FlowAddresses {
        FlowAddresses { guest: ends.remote, remote: ends.guest }
    }

    fn syn_from_guest(ends: FlowAddresses, sequence: u32, payload: &[u8]) -> Vec<u8> {
        let mut packet = Vec::new();
        let tcp = reversed(ends).towards_guest().tcp(ends.guest.port(), ends.remote.port(), sequence, 1024);
        tcp.syn().write_to_vec(&mut packet, payload).unwrap();
        packet
    }

    #[test]
    fn the_longest_datagram_fits_and_a_longer_one_does_not() {
        let ends =
            FlowAddresses { guest: "192.0.2.1:1".parse().unwrap(), remote: "192.0.2.2:2".parse().unwrap() };
        assert_eq!(ends.datagram(&vec![0; 65_507]).unwrap().len(), MAX_PACKET_SIZE);
        assert_eq!(ends.datagram(&vec![0; 65_508]), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_datagram_reads_back(ends in any_ends(), payload in vec(any::<u8>(), 0..64)) {
            let packet = reversed(ends).datagram(&payload).unwrap();
            prop_assert_eq!(parse(&packet), Some((ends, Packet::Datagram(&payload))));
        }

        #[test]
        fn a_reset_acknowledges_its_syn(ends in any_ends(), sequence in prop_oneof![any::<u32>(), Just(u32::MAX)]) {
            let packet = syn_from_guest(ends, sequence, &[]);
            let Some((parsed, Packet::Syn(syn))) = parse(&packet) else { panic!("not a SYN") };
            let reset = parsed.reset(&syn).unwrap();
            let Some(TransportSlice::Tcp(tcp)) = SlicedPacket::from_ip(&reset).unwrap().transport else { panic!("not TCP") };
            prop_assert!(tcp.rst() && tcp.ack() && tcp.destination_port() == ends.guest.port());
            prop_assert_eq!(tcp.acknowledgment_number(), sequence.wrapping_add(1));
        }

        #[test]
        fn a_cut_packet_and_a_syn_with_data_are_ignored(ends in any_ends(), cut: Index) {
            let packet = syn_from_guest(ends, 0, b"data");
            prop_assert_eq!(parse(&packet), None);
            prop_assert_eq!(parse(&packet[..cut.index(packet.len())]), None);
        }

        #[test]
        fn a_damaged_packet_is_ignored_or_read_from_where_the_kernel_checked_it(
            ends in any_ends(),
            is_syn: bool,
            damage in vec(any::<(Index, u8)>(), 1..4),
        ) {
            let mut packet = if is_syn { syn_from_guest(ends, 0, &[]) } else { ends.datagram(&[0; 40]).unwrap() };
            for (place, byte) in damage {
                *place.get_mut(&mut packet) = byte;
            }
            if let Some((ends, _)) = parse(&packet) {
                prop_assert_eq!(source(&packet), Some(*ends.guest.ip()));
                prop_assert_eq!([ends.guest.ip().octets(), ends.remote.ip().octets()].concat(), &packet[12..20]);
            }
        }
    }
}
