//! One sandbox as the gateway sees it: its rules, and the flows that they permit.
//!
//! Every socket that is opened for a guest belongs to a [`Flow`]. Admitting a flow, changing its purpose
//! and changing the rules take the same lock, so none slips in between a change and the sweep after it.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use forkyard_model::Connection;
use forkyard_share::BudgetAccount;
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::authority::Authority;
use crate::limits::{GuestAllowance, Permit, Queued};
use crate::meter::{Meter, TrafficCounter};
use crate::names::Names;
use crate::owner::Owner;
use crate::packet::{FlowAddresses, Syn};
use crate::policy::{Basis, FlowPurpose, Judgement, Rules};
use crate::record::{FlowError, FlowRecord};
use crate::{GatewayResources, lock};

#[derive(Debug)]
pub struct AttachedGuest {
    pub shared: Arc<GatewayResources>,
    pub owner: Arc<dyn Owner>,
    pub authority: Option<Authority>,
    pub allowance: GuestAllowance,
    pub names: Names,
    /// The TCP connections that have been asked for and not yet accepted.
    pub handshakes: Mutex<HashMap<FlowAddresses, Handshake>>,
    pub udp_flows: Mutex<HashMap<FlowAddresses, UnboundedSender<Queued>>>,
    /// Payload to and from the guest.
    pub ingress: Arc<TrafficCounter>,
    pub egress: Arc<TrafficCounter>,
    /// The one that it takes for its own.
    address: Ipv4Addr,
    state: Mutex<FlowTable>,
}

#[derive(Debug)]
pub struct Handshake {
    /// The latest, since a guest that gives up may try again from the same port.
    pub syn: Syn,
    /// Present from when the SYN is written back.
    pub acceptor: Option<oneshot::Sender<TcpStream>>,
}

#[derive(Debug)]
struct FlowTable {
    /// `None` once the link is closed.
    rules: Option<Arc<Rules>>,
    flows: HashMap<u64, FlowEntry>,
    flows_admitted: u64,
}

#[derive(Debug)]
struct FlowEntry {
    purpose: FlowPurpose,
    record: Arc<FlowRecord>,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl FlowTable {
    fn judge(&self, purpose: &FlowPurpose) -> Judgement {
        self.rules.as_ref().ok_or(Basis::DenyAll)?.judge(purpose)
    }
}

impl AttachedGuest {
    pub fn new(
        shared: Arc<GatewayResources>,
        address: Ipv4Addr,
        rules: Rules,
        authority: Option<Authority>,
        owner: Arc<dyn Owner>,
        account: BudgetAccount,
    ) -> Self {
        let lane = || Arc::new(TrafficCounter::new(shared.caps.bytes_per_second));
        Self {
            owner,
            authority,
            allowance: GuestAllowance::new(&shared.caps, account),
            names: Names::default(),
            handshakes: Mutex::default(),
            udp_flows: Mutex::default(),
            ingress: lane(),
            egress: lane(),
            address,
            state: Mutex::new(FlowTable {
                rules: Some(Arc::new(rules)),
                flows: HashMap::new(),
                flows_admitted: 0,
            }),
            shared,
        }
    }

    pub fn refuse_datagram(&self, ends: FlowAddresses) {
        self.shared.tun.send(ends.port_unreachable(self.address));
    }

    /// The rules as they stand, to choose a way by. Only a flow's admission is binding.
    pub fn rules(&self) -> Result<Arc<Rules>, Basis> {
        lock(&self.state).rules.clone().ok_or(Basis::DenyAll)
    }

    /// For a flow that is yet to be admitted.
    pub fn new_record(&self) -> FlowRecord {
        FlowRecord::new(Arc::clone(&self.owner), Meter::new(&self.egress), Meter::new(&self.ingress))
    }

    /// Starts a flow, unless the rules forbid it or the sandbox has too many. Either goes on record.
    pub fn admit(self: &Arc<Self>, purpose: FlowPurpose, record: FlowRecord) -> Option<Flow> {
        let record = Arc::new(record);
        let admitted = self.enter(purpose, Arc::clone(&record), CancellationToken::new());
        record.note(admitted.as_ref().map(|(_, basis)| basis.clone()).map_err(Basis::clone));
        admitted.ok().map(|(flow, _)| flow)
    }

    fn enter(
        self: &Arc<Self>,
        purpose: FlowPurpose,
        record: Arc<FlowRecord>,
        stop: CancellationToken,
    ) -> Result<(Flow, Basis), Basis> {
        let mut state = lock(&self.state);
        let basis = state.judge(&purpose)?;
        let share = self.allowance.for_flow(&purpose)?;
        state.flows_admitted += 1;
        let (id, ended) = (state.flows_admitted, CancellationToken::new());
        let entry =
            FlowEntry { purpose, record: Arc::clone(&record), stop: stop.clone(), ended: ended.clone() };
        state.flows.insert(id, entry);
        Ok((
            Flow {
                guest: Arc::clone(self),
                record,
                stop,
                _share: share,
                registration: FlowRegistration { guest: Arc::clone(self), id, _ended: ended.drop_guard() },
            },
            basis,
        ))
    }

    /// Changes the rules, unless the link is closed, and stops the flows that lose their permission.
    pub fn amend(&self, change: impl FnOnce(&mut Rules)) -> Stopping {
        let mut state = lock(&self.state);
        if let Some(rules) = &mut state.rules {
            change(Arc::make_mut(rules));
        }
        Stopping::sweep(&state, "a change of the rules cut it")
    }

    /// Stops every flow, and admits no more.
    pub fn close(&self) -> Stopping {
        let mut state = lock(&self.state);
        state.rules = None;
        Stopping::sweep(&state, "the session ended")
    }

    pub fn open_connections(&self) -> Vec<Connection> {
        let state = lock(&self.state);
        // Branches share the record of their connection.
        let records: HashMap<_, _> =
            state.flows.values().map(|flow| (Arc::as_ptr(&flow.record), &flow.record)).collect();
        let mut open: Vec<_> = records.values().filter_map(|record| record.connection()).collect();
        open.sort_by_key(|connection| connection.at);
        open
    }
}

/// Flows that have been told to stop.
#[derive(Debug)]
pub struct Stopping(Vec<CancellationToken>);

impl Stopping {
    fn sweep(state: &FlowTable, why: &'static str) -> Self {
        for flow in state.flows.values().filter(|flow| state.judge(&flow.purpose).is_err()) {
            flow.record.fail(&FlowError::other(why));
            flow.stop.cancel();
        }
        let stopped = state.flows.values().filter(|flow| flow.stop.is_cancelled());
        Self(stopped.map(|flow| flow.ended.clone()).collect())
    }

    /// Waits until they have all closed their sockets, which needs nothing of the guest or its peers.
    pub async fn finish(self) {
        for ended in self.0 {
            ended.cancelled().await;
        }
    }
}

/// Permission for one connection, request, exchange of datagrams or lookup.
#[derive(Debug)]
pub struct Flow {
    pub guest: Arc<AttachedGuest>,
    pub record: Arc<FlowRecord>,
    stop: CancellationToken,
    _share: Permit,
    /// Last, so that it lets go of the record last.
    registration: FlowRegistration,
}

/// A flow's entry among the guest's. Removing it hands its record over, under the lock: so a link
/// that closes either waits for the flow or finds it recorded.
#[derive(Debug)]
struct FlowRegistration {
    guest: Arc<AttachedGuest>,
    id: u64,
    _ended: DropGuard,
}

impl Flow {
    /// Runs `work` for as long as the flow is permitted. Whatever holds its sockets must run so.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }

    /// As [`Self::run`], with a failure going on record.
    pub async fn run_and_record(&self, work: impl Future<Output = Result<(), FlowError>>) {
        if let Some(Err(failure)) = self.run(work).await {
            self.record.fail(&failure);
        }
    }

    /// Gives the flow another purpose, if the rules permit that.
    pub fn change_purpose(&self, purpose: FlowPurpose) -> Result<(), Basis> {
        let mut state = lock(&self.guest.state);
        self.record.note(Ok(state.judge(&purpose)?));
        state.flows.entry(self.registration.id).and_modify(|entry| entry.purpose = purpose);
        Ok(())
    }

    /// Starts a flow that is part of this one. If either loses its permission, both stop.
    pub fn branch(&self, purpose: FlowPurpose) -> Result<Self, Basis> {
        Ok(self.guest.enter(purpose, Arc::clone(&self.record), self.stop.clone())?.0)
    }
}

impl Drop for FlowRegistration {
    fn drop(&mut self) {
        let mut state = lock(&self.guest.state);
        drop(state.flows.remove(&self.id));
    }
}
