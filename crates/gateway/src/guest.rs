//! One sandbox as the gateway sees it: its rules, and the flows that they permit.
//!
//! Every socket that is opened for a guest belongs to a [`Flow`]. Admitting a flow and changing the
//! rules take the same lock, so no flow slips in between a change and the sweep that follows it.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use hickory_proto::rr::Name;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::limits::{Allowance, Share};
use crate::policy::{Policy, Purpose, Rules};
use crate::{Shared, lock, tcp, udp};

#[derive(Debug)]
pub struct Guest {
    pub shared: Arc<Shared>,
    pub allowance: Allowance,
    pub handshakes: tcp::Handshakes,
    pub udp_flows: udp::Flows,
    /// Payload bytes to and from the guest.
    pub ingress: AtomicU64,
    pub egress: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// `None` once the link is closed.
    rules: Option<Rules>,
    flows: HashMap<u64, Entry>,
    flows_admitted: u64,
}

#[derive(Debug)]
struct Entry {
    purpose: Purpose,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl State {
    fn permits(&self, purpose: &Purpose) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.permit(purpose))
    }
}

impl Guest {
    pub fn new(shared: Arc<Shared>, policy: Policy) -> Self {
        let rules = Some(Rules { policy, source: None });
        Self {
            allowance: Allowance::new(&shared.descriptors),
            shared,
            handshakes: tcp::Handshakes::default(),
            udp_flows: udp::Flows::default(),
            ingress: AtomicU64::new(0),
            egress: AtomicU64::new(0),
            state: Mutex::new(State { rules, flows: HashMap::new(), flows_admitted: 0 }),
        }
    }

    /// Starts a flow, unless the rules forbid it or the sandbox has too many.
    pub fn admit(self: &Arc<Self>, purpose: Purpose) -> Option<Flow> {
        let mut state = lock(&self.state);
        if !state.permits(&purpose) {
            return None;
        }
        let share = self.allowance.for_flow(&purpose)?;
        state.flows_admitted += 1;
        let id = state.flows_admitted;
        let (stop, ended) = (CancellationToken::new(), CancellationToken::new());
        state.flows.insert(id, Entry { purpose, stop: stop.clone(), ended: ended.clone() });
        Some(Flow { guest: Arc::clone(self), id, stop, _share: share, _ended: ended.drop_guard() })
    }

    /// Changes the rules, unless the link is closed, and stops the flows that lose their permission.
    pub fn amend(&self, change: impl FnOnce(&mut Rules)) -> Stopping {
        let mut state = lock(&self.state);
        if let Some(rules) = &mut state.rules {
            change(rules);
        }
        Stopping::sweep(&state)
    }

    /// Stops every flow, and admits no more.
    pub fn close(&self) -> Stopping {
        let mut state = lock(&self.state);
        state.rules = None;
        Stopping::sweep(&state)
    }

    /// Takes note of the addresses that the guest is about to be given for a name.
    pub fn learn(&self, name: &Name, addresses: impl IntoIterator<Item = Ipv4Addr>) {
        if let Some(Rules { source: Some(source), .. }) = &mut lock(&self.state).rules {
            source.learn(name, addresses);
        }
    }
}

/// Flows that have been told to stop.
#[derive(Debug)]
pub struct Stopping(Vec<CancellationToken>);

impl Stopping {
    fn sweep(state: &State) -> Self {
        let forbidden = state.flows.values().filter(|flow| !state.permits(&flow.purpose));
        Self(forbidden.inspect(|flow| flow.stop.cancel()).map(|flow| flow.ended.clone()).collect())
    }

    /// Waits until they have all closed their sockets, which needs nothing of the guest or its peers.
    pub async fn finish(self) {
        for ended in self.0 {
            ended.cancelled().await;
        }
    }
}

/// Permission for one connection, exchange of datagrams or lookup.
#[derive(Debug)]
pub struct Flow {
    guest: Arc<Guest>,
    id: u64,
    stop: CancellationToken,
    _share: Share,
    _ended: DropGuard,
}

impl Flow {
    /// Runs `work` for as long as it is permitted. The flow ends only after `work` has been dropped.
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        lock(&self.guest.state).flows.remove(&self.id);
    }
}
