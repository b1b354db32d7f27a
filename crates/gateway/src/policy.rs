//! What one sandbox may do. No I/O.
//!
//! The same question is asked when a flow starts and again whenever the rules change, so a flow never
//! outlives its permission. The [denied ranges](crate::ranges) apply on top of every answer here.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddrV4};

use hickory_proto::rr::Name;
use url::Host;

/// The network policy that a sandbox's owner chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    AllowAll,
    DenyAll,
}

/// What a flow is for.
#[derive(Clone, Debug)]
pub enum Purpose {
    Tcp(SocketAddrV4),
    Udp,
    /// Talking to the gateway's name server, which by itself sends nothing out.
    NameService,
    /// Asking the host's resolver about a name.
    Lookup(Name),
}

#[derive(Debug)]
pub struct Rules {
    pub policy: Policy,
    pub source: Option<Source>,
}

impl Rules {
    pub fn permit(&self, purpose: &Purpose) -> bool {
        self.policy == Policy::AllowAll
            || matches!(purpose, Purpose::NameService)
            || self.source.as_ref().is_some_and(|source| source.needs(purpose))
    }
}

/// The one host that a sandbox may reach while its source is cloned.
#[derive(Debug)]
pub struct Source {
    name: Option<Name>,
    /// The literal address, or our own answers for the name. The guest's word is never taken.
    addresses: HashSet<Ipv4Addr>,
    port: u16,
}

impl Source {
    /// A host that a guest cannot have, such as an IPv6 address, opens nothing.
    pub fn new(host: &Host<&str>, port: u16) -> Self {
        let (name, address) = match *host {
            // URLs with schemes such as `git` and `ssh` leave even a dotted address as a domain.
            Host::Domain(text) => match text.parse() {
                Ok(address) => (None, Some(address)),
                Err(_) => {
                    (Name::from_ascii(text).and_then(|name| name.append_domain(&Name::root())).ok(), None)
                }
            },
            Host::Ipv4(address) => (None, Some(address)),
            Host::Ipv6(address) => (None, address.to_ipv4_mapped()),
        };
        Self { name, addresses: address.into_iter().collect(), port }
    }

    /// Takes note of an answer that the gateway is about to give.
    pub fn learn(&mut self, name: &Name, addresses: impl IntoIterator<Item = Ipv4Addr>) {
        if self.name.as_ref() == Some(name) {
            self.addresses.extend(addresses);
        }
    }

    fn needs(&self, purpose: &Purpose) -> bool {
        match purpose {
            Purpose::Tcp(destination) => {
                destination.port() == self.port && self.addresses.contains(destination.ip())
            }
            Purpose::Lookup(name) => self.name.as_ref() == Some(name),
            Purpose::Udp | Purpose::NameService => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tests::seeded;

    const ANSWER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 7);

    fn name(text: &str) -> Name {
        Name::from_ascii(text).unwrap()
    }

    fn cloning_from(host: &Host<&str>) -> Rules {
        Rules { policy: Policy::DenyAll, source: Some(Source::new(host, 443)) }
    }

    fn any_way_out() -> impl Strategy<Value = Purpose> {
        prop_oneof![
            any::<SocketAddrV4>().prop_map(Purpose::Tcp),
            Just(Purpose::Udp),
            "([a-z]{1,8}\\.){1,4}".prop_map(|text| Purpose::Lookup(name(&text))),
        ]
    }

    #[test]
    fn a_source_opens_its_name_however_it_is_written_and_no_other() {
        for host in ["git.example", "Git.Example", "git.example."] {
            let rules = cloning_from(&Host::Domain(host));
            assert!(rules.permit(&Purpose::Lookup(name("gIT.example."))), "{host}");
            for other in ["example.", "secret.git.example.", "git.example.test.", "git\\.example."] {
                assert!(!rules.permit(&Purpose::Lookup(name(other))), "{host} {other}");
            }
        }
    }

    #[test]
    fn a_source_opens_only_the_answers_for_its_own_name() {
        let connection = Purpose::Tcp(SocketAddrV4::new(ANSWER, 443));
        let mut rules = cloning_from(&Host::Domain("git.example"));
        rules.source.as_mut().unwrap().learn(&name("other.example."), [ANSWER]);
        assert!(!rules.permit(&connection));
        rules.source.as_mut().unwrap().learn(&name("git.example."), [ANSWER]);
        assert!(rules.permit(&connection));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_two_policies_mean_what_they_say(purpose in any_way_out()) {
            let permit = |policy| Rules { policy, source: None }.permit(&purpose);
            prop_assert!(permit(Policy::AllowAll) && !permit(Policy::DenyAll));
        }

        #[test]
        fn a_literal_source_opens_tcp_to_one_address_and_port(last in 5..10_u8, port in 441..446_u16, other in any_way_out()) {
            let destination = SocketAddrV4::new(Ipv4Addr::new(203, 0, 113, last), port);
            for host in [Host::Ipv4(ANSWER), Host::Domain("203.0.113.7"), Host::Ipv6(ANSWER.to_ipv6_mapped())] {
                let rules = cloning_from(&host);
                prop_assert_eq!(rules.permit(&Purpose::Tcp(destination)), last == 7 && port == 443);
                prop_assert!(!rules.permit(&other));
            }
        }
    }
}
