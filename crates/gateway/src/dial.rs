//! Every TCP connection that leaves is dialled here, straight or through the upstream proxy.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use forkyard_linux::net::netlink::Netlink;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::guest::Flow;
use crate::outbound::Outbound;
use crate::policy::{Basis, Destination, FlowPurpose};
use crate::ranges::RangeVerdict;
use crate::record::FlowError;
use crate::{GatewayResources, relay};

/// How long each of a name's addresses has to answer.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many of them are tried.
const MAX_ADDRESSES: usize = 8;

impl GatewayResources {
    /// The route itself if it has an address, or else one for each address of its name.
    pub async fn resolve(&self, route: &Destination) -> Result<Vec<Destination>, FlowError> {
        let (Some(name), None) = (&route.name, route.address) else { return Ok(vec![route.clone()]) };
        // The final dot keeps the host's search list from making another name of it.
        match self.resolver.current().lookup_ip(format!("{name}.")).await {
            Ok(found) => {
                let with =
                    |address: IpAddr| Destination { address: Some(address.to_canonical()), ..route.clone() };
                Ok(found.iter().take(MAX_ADDRESSES).map(with).collect())
            }
            // Behind a proxy, the host's resolver often knows nothing of the outside.
            Err(_) if self.proxy_for(route).is_some() => Ok(vec![route.clone()]),
            Err(_) => Err(FlowError::other(format!("cannot find the address of {name}"))),
        }
    }

    /// The last check before any dial: the denied ranges, and the host's own addresses. Those come
    /// and go, so the routing table is asked each time.
    pub fn vet(&self, route: &Destination) -> Result<(), FlowError> {
        let Some(address) = route.address else { return Ok(()) };
        let allowed = match self.ranges.judge(address) {
            RangeVerdict::Denied => false,
            RangeVerdict::Opened => true,
            RangeVerdict::Public => match Netlink::open()?.routes_elsewhere(address) {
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
    route: &Destination,
    purpose: impl Fn(Destination) -> FlowPurpose,
    claim: impl Fn(FlowPurpose) -> Result<T, Basis>,
) -> Result<(Outbound, T), FlowError> {
    let mut failure = FlowError::other("the name has no address");
    for route in flow.guest.shared.resolve(route).await? {
        let attempt = async {
            let permission = claim(purpose(route.clone()))?;
            let outside = timeout(ATTEMPT_TIMEOUT, one(flow, &route, &purpose)).await;
            Ok((outside.or(Err(FlowError::other("the host did not answer")))??, permission))
        };
        match attempt.await {
            Ok(dialled) => return Ok(dialled),
            Err(last) => failure = last,
        }
    }
    Err(failure)
}

/// Dials a resolved route for which the flow has permission.
pub async fn one(
    flow: &Flow,
    route: &Destination,
    purpose: impl Fn(Destination) -> FlowPurpose,
) -> Result<Outbound, FlowError> {
    let shared = &flow.guest.shared;
    flow.record.dialling(route);
    shared.vet(route)?;
    let outside = match (shared.proxy_for(route), route.address) {
        (Some(proxy), _) => {
            // The proxy looks a name up anew, so it gets one only if the name is what was permitted.
            let by_name = Destination { address: None, ..route.clone() };
            let name_suffices =
                route.name.is_some() && flow.guest.rules()?.judge(&purpose(by_name.clone())).is_ok();
            proxy
                .connect(&if name_suffices { by_name } else { Destination { name: None, ..route.clone() } })
                .await?
        }
        (None, Some(address)) => {
            Outbound { stream: TcpStream::connect((address, route.port)).await?, early: Bytes::new() }
        }
        (None, None) => return Err(FlowError::other("the name has no address")),
    };
    relay::prepare(&outside.stream)?;
    if flow.guest.allowance.has_many_connections() {
        relay::shrink_buffers(&outside.stream)?;
    }
    Ok(outside)
}
