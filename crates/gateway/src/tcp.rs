//! Admitting a guest's TCP connection, at its SYN.

use std::sync::Arc;

use forkyard_model::Protocol;

use crate::guest::{AttachedGuest, Handshake};
use crate::handshake::PendingHandshake;
use crate::limits::MAX_HANDSHAKES;
use crate::packet::{FlowAddresses, Syn};
use crate::policy::FlowPurpose;
use crate::{connection, dns, lock};

/// Handles a SYN from a guest.
pub fn request(guest: &Arc<AttachedGuest>, ends: FlowAddresses, syn: Syn) {
    let mut handshakes = lock(&guest.handshakes);
    if let Some(handshake) = handshakes.get_mut(&ends) {
        if handshake.acceptor.is_some() {
            guest.shared.tun.send(Some(&syn.bytes));
        }
        handshake.syn = syn;
        return;
    }
    if handshakes.len() >= MAX_HANDSHAKES {
        return;
    }
    let asked = (ends.remote != dns::SERVER).then(|| guest.names.route_to(ends.remote));
    let admitted = match &asked {
        Some(route) => guest
            .admit(FlowPurpose::Opening(route.clone()), guest.new_record().for_route(Protocol::Tcp, route)),
        None => guest.admit(FlowPurpose::NameService, guest.new_record()),
    };
    let Some(flow) = admitted.map(Arc::new) else {
        return guest.shared.tun.send(ends.reset(&syn));
    };
    handshakes.insert(ends, Handshake { syn, acceptor: None });
    drop(handshakes);
    let pending = PendingHandshake::new(Arc::clone(guest), ends);
    tokio::spawn(async move {
        let serve = async {
            match asked {
                Some(route) => connection::serve(&flow, pending, route).await,
                None => Ok(dns::serve_stream(&flow.guest, pending.accept().await?).await?),
            }
        };
        flow.run_and_record(serve).await;
    });
}
