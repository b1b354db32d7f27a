//! Every TCP connection that leaves is dialled here, straight or through the upstream proxy.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use forkyard_linux::net::netlink::Netlink;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::guest::Flow;
use crate::outbound::Outside;
use crate::policy::{Basis, Purpose, Route};
use crate::ranges::Verdict;
use crate::record::Failure;
use crate::{Shared, relay};

/// How long each of a name's addresses has to answer.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many of them are tried.
const MAX_ADDRESSES: usize = 8;

impl Shared {
    /// The route itself if it has an address, or else one for each address of its name.
    pub async fn resolve(&self, route: &Route) -> Result<Vec<Route>, Failure> {
        let (Some(name), None) = (&route.name, route.address) else { return Ok(vec![route.clone()]) };
        // The final dot keeps the host's search list from making another name of it.
        match self.resolver.current().lookup_ip(format!("{name}.")).await {
            Ok(found) => {
                let with = |address: IpAddr| Route { address: Some(address.to_canonical()), ..route.clone() };
                Ok(found.iter().take(MAX_ADDRESSES).map(with).collect())
            }
            // Behind a proxy, the host's resolver often knows nothing of the outside.
            Err(_) if self.proxy_for(route).is_some() => Ok(vec![route.clone()]),
            Err(_) => Err(Failure::other(format!("cannot find the address of {name}"))),
        }
    }

    /// The last check before any dial: the denied ranges, and the host's own addresses. Those come
    /// and go, so the routing table is asked each time.
    pub fn vet(&self, route: &Route) -> Result<(), Failure> {
        let Some(address) = route.address else { return Ok(()) };
        let allowed = match self.ranges.judge(address) {
            Verdict::Denied => false,
            Verdict::Opened => true,
            Verdict::Public => match Netlink::open()?.routes_elsewhere(address) {
                Err(error)
                    if error.kind() == io::ErrorKind::NetworkUnreachable
                        && self.proxy_for(route).is_some() =>
                {
                    true
                }
                elsewhere => elsewhere?,
            },
        };
        if allowed { Ok(()) } else { Err(Basis::DeniedRange.into()) }
    }
}

/// Dials the first address of `route` that is permitted and answers. Before each dial, `claim` gets
/// permission for what `purpose` makes of it.
pub async fn first_of<T>(
    flow: &Flow,
    route: &Route,
    purpose: impl Fn(Route) -> Purpose,
    claim: impl Fn(Purpose) -> Result<T, Basis>,
) -> Result<(Outside, T), Failure> {
    let mut failure = Failure::other("the name has no address");
    for route in flow.guest.shared.resolve(route).await? {
        let attempt = async {
            let permission = claim(purpose(route.clone()))?;
            let outside = timeout(ATTEMPT_TIMEOUT, one(flow, &route, &purpose)).await;
            Ok((outside.or(Err(Failure::other("the host did not answer")))??, permission))
        };
        match attempt.await {
            Ok(dialled) => return Ok(dialled),
            Err(last) => failure = last,
        }
    }
    Err(failure)
}

/// Dials a resolved route for which the flow has permission.
pub async fn one(flow: &Flow, route: &Route, purpose: impl Fn(Route) -> Purpose) -> Result<Outside, Failure> {
    let shared = &flow.guest.shared;
    flow.record.dialling(route);
    shared.vet(route)?;
    let outside = match (shared.proxy_for(route), route.address) {
        (Some(proxy), _) => {
            // The proxy looks a name up anew, so it gets one only if the name is what was permitted.
            let by_name = Route { address: None, ..route.clone() };
            let name_suffices =
                route.name.is_some() && flow.guest.rules()?.judge(&purpose(by_name.clone())).is_ok();
            proxy
                .connect(&if name_suffices { by_name } else { Route { name: None, ..route.clone() } })
                .await?
        }
        (None, Some(address)) => {
            Outside { stream: TcpStream::connect((address, route.port)).await?, early: Bytes::new() }
        }
        (None, None) => return Err(Failure::other("the name has no address")),
    };
    relay::prepare(&outside.stream)?;
    if flow.guest.allowance.has_many_connections() {
        relay::shrink_buffers(&outside.stream)?;
    }
    Ok(outside)
}
