//! The names for which a guest was given each address.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Mutex;

use forkyard_model::policy::HostName;

use crate::lock;
use crate::policy::Destination;

/// Beyond this many addresses, all are forgotten. That costs a TLS connection only another lookup.
const MAX_ADDRESSES: usize = 4096;

#[derive(Debug, Default)]
pub struct Names(Mutex<HashMap<Ipv4Addr, NameAnswer>>);

/// The latest with its address.
#[derive(Debug)]
struct NameAnswer {
    name: HostName,
    is_stand_in: bool,
}

impl Names {
    pub fn learn(&self, name: &HostName, addresses: impl IntoIterator<Item = Ipv4Addr>) {
        addresses.into_iter().for_each(|address| self.insert(address, name, false));
    }

    /// Makes up an address in 198.18.0.0/16, which leads nowhere, for a name that only the gateway or
    /// the upstream proxy can serve.
    pub fn stand_in(&self, name: &HostName) -> Ipv4Addr {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        let [.., high, low] = hasher.finish().to_be_bytes();
        let address = Ipv4Addr::new(198, 18, high, low);
        self.insert(address, name, true);
        address
    }

    /// What the guest asks for when it dials `remote`.
    pub fn route_to(&self, remote: SocketAddrV4) -> Destination {
        match lock(&self.0).get(remote.ip()) {
            Some(NameAnswer { name, is_stand_in: true }) => Destination::named(name, remote.port()),
            answer => {
                Destination { name: answer.map(|answer| answer.name.clone()), ..Destination::to(remote) }
            }
        }
    }

    fn insert(&self, address: Ipv4Addr, name: &HostName, is_stand_in: bool) {
        let mut answers = lock(&self.0);
        if answers.len() >= MAX_ADDRESSES {
            answers.clear();
        }
        answers.insert(address, NameAnswer { name: name.clone(), is_stand_in });
    }
}
