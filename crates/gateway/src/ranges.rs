//! The addresses that are denied to every sandbox, whatever its policy. No I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use forkyard_protocol::GUEST_NETWORK;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

const GUESTS: Ipv4Net = Ipv4Net::new_assert(GUEST_NETWORK.0, GUEST_NETWORK.1);

/// The documentation ranges are absent on purpose: they lead nowhere, or to a test's stand-in for
/// the internet.
const DENIED_V4: [Ipv4Net; 13] = [
    v4([0, 0, 0, 0], 8),        // "This network"; 0.0.0.0 reaches the host.
    v4([10, 0, 0, 0], 8),       // Private.
    v4([100, 64, 0, 0], 10),    // Carrier-grade NAT, also used by overlay networks.
    v4([127, 0, 0, 0], 8),      // Loopback.
    v4([168, 63, 129, 16], 32), // Azure's host services, at an address that looks public.
    v4([169, 254, 0, 0], 16),   // Link-local, with most clouds' metadata.
    v4([172, 16, 0, 0], 12),    // Private.
    v4([192, 0, 0, 0], 24),     // Protocol assignments.
    v4([192, 88, 99, 0], 24),   // 6to4 relays.
    v4([192, 168, 0, 0], 16),   // Private.
    v4([198, 18, 0, 0], 15),    // Benchmarking.
    v4([224, 0, 0, 0], 4),      // Multicast.
    v4([240, 0, 0, 0], 4),      // Reserved, and broadcast.
];

/// All other IPv6 is local, multicast, reserved, or a translation of IPv4.
const GLOBAL_V6: Ipv6Net = v6(0x2000, 3);
const DENIED_V6: [Ipv6Net; 2] = [
    v6(0x2001, 23), // Protocol assignments, with Teredo, which wraps any IPv4 address.
    v6(0x2002, 16), // 6to4, which does the same.
];

const fn v4(octets: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix)
}

const fn v6(first_group: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first_group, 0, 0, 0, 0, 0, 0, 0), prefix)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeVerdict {
    Denied,
    /// The operator has opened it, so it may even be the host's own.
    Opened,
    /// Allowed unless it is the host's own, which only the kernel knows.
    Public,
}

/// The denied ranges, less those that the operator has opened.
#[derive(Debug)]
pub struct Ranges {
    opened: Vec<IpNet>,
}

impl Ranges {
    pub fn opening(opened: Vec<IpNet>) -> Self {
        Self { opened }
    }

    pub fn judge(&self, address: IpAddr) -> RangeVerdict {
        match address.to_canonical() {
            IpAddr::V4(address) if GUESTS.contains(&address) => RangeVerdict::Denied,
            address if self.opened.iter().any(|range| range.contains(&address)) => RangeVerdict::Opened,
            address if is_public(address) => RangeVerdict::Public,
            _ => RangeVerdict::Denied,
        }
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !DENIED_V4.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) => {
            GLOBAL_V6.contains(&address) && !DENIED_V6.iter().any(|range| range.contains(&address))
        }
    }
}

#[cfg(test)]
mod tests {
    use forkyard_protocol::{GATEWAY_ADDRESS, Slot};
    use proptest::prelude::*;

    use super::*;
    use crate::tests::seeded;

    fn judge(address: impl Into<IpAddr>) -> RangeVerdict {
        Ranges::opening(Vec::new()).judge(address.into())
    }

    fn any_range() -> impl Strategy<Value = IpNet> {
        (any::<IpAddr>(), 0..=32_u8).prop_map(|(address, prefix)| IpNet::new_assert(address, prefix))
    }

    /// Each range's first and last address, then the neighbours outside it.
    #[test]
    fn the_denied_ranges_end_where_they_should() {
        let denied = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.0 \
            127.255.255.255 168.63.129.16 169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.0 \
            192.0.0.255 192.88.99.0 192.88.99.255 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 \
            224.0.0.0 255.255.255.255 :: ::1 fc00:: fe80::1 fec0::1 ff02::1 2001::1 2001:1ff::1 4000::";
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 \
            169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 192.169.0.0 \
            198.17.255.255 198.20.0.0 223.255.255.255 192.0.2.1 198.51.100.1 203.0.113.1 2001:200:: 2001:db8::1";
        for (addresses, verdict) in [(denied, RangeVerdict::Denied), (public, RangeVerdict::Public)] {
            for address in addresses.split_whitespace() {
                assert_eq!(judge(address.parse::<IpAddr>().unwrap()), verdict, "{address}");
            }
        }
    }

    #[test]
    fn opening_everything_does_not_open_the_guest_network() {
        let ranges =
            Ranges::opening(vec!["0.0.0.0/0".parse().unwrap(), "::/0".parse().unwrap(), GUESTS.into()]);
        for address in Slot::all().map(Slot::address).chain([GATEWAY_ADDRESS]) {
            assert_eq!(ranges.judge(address.into()), RangeVerdict::Denied);
            assert_eq!(ranges.judge(address.to_ipv6_mapped().into()), RangeVerdict::Denied);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_the_standard_library_calls_local_is_denied(address: Ipv4Addr) {
            let local = address.is_private() || address.is_loopback() || address.is_link_local()
                || address.is_multicast() || address.is_broadcast() || address.is_unspecified();
            prop_assert!(!local || judge(address) == RangeVerdict::Denied);
        }

        #[test]
        fn a_mapped_address_is_judged_as_the_one_it_maps(address: Ipv4Addr, opened in any_range()) {
            let ranges = Ranges::opening(vec![opened]);
            prop_assert_eq!(ranges.judge(address.to_ipv6_mapped().into()), ranges.judge(address.into()));
        }

        #[test]
        fn no_tunnel_or_translation_smuggles_an_address(address: Ipv4Addr) {
            let bits = u128::from(address.to_bits());
            let (nat64, six_to_four, teredo) = (0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80, 0x2001 << 112 | bits);
            for wrapped in [nat64, six_to_four, teredo, address.to_ipv6_compatible().to_bits()] {
                prop_assert_eq!(judge(Ipv6Addr::from_bits(wrapped)), RangeVerdict::Denied);
            }
        }

        #[test]
        fn opening_a_range_opens_it_and_changes_nothing_else(address: Ipv4Addr, near: u32, prefix in 0..=32_u8) {
            let opened = Ipv4Net::new_assert(Ipv4Addr::from_bits(address.to_bits() ^ (near >> 12)), prefix);
            let inside = opened.contains(&address) && !GUESTS.contains(&address);
            let expected = if inside { RangeVerdict::Opened } else { judge(address) };
            prop_assert_eq!(Ranges::opening(vec![opened.into()]).judge(address.into()), expected);
        }
    }
}
