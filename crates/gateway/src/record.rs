//! A connection's entry in the record: filled in while it lasts, and handed over when it is dropped.

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use forkyard_model::{Connection, Protocol, Verdict};

use crate::lock;
use crate::meter::Meter;
use crate::owner::Owner;
use crate::policy::{Basis, Destination, Judgement};

/// A cause can quote a peer.
const MAX_ERROR_CHARACTERS: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum FlowError {
    #[error("it is denied ({0})")]
    Denied(Basis),
    #[error("{0}")]
    Failed(String),
}

impl FlowError {
    /// Keeps the deepest cause, which is the one that says what happened.
    pub fn other(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let error = error.into();
        let causes = std::iter::successors(Some(&*error as &dyn Error), |&error| error.source());
        let deepest = causes.last().unwrap_or(&*error);
        match deepest.downcast_ref() {
            Some(Self::Denied(basis)) => Self::Denied(basis.clone()),
            _ => Self::Failed(deepest.to_string().chars().take(MAX_ERROR_CHARACTERS).collect()),
        }
    }
}

impl From<Basis> for FlowError {
    fn from(basis: Basis) -> Self {
        Self::Denied(basis)
    }
}

impl From<io::Error> for FlowError {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}

#[derive(Debug)]
pub struct FlowRecord {
    pub sent: Meter,
    pub received: Meter,
    owner: Arc<dyn Owner>,
    started: Instant,
    /// Absent if the flow reaches nothing outside by itself.
    entry: Mutex<Option<Connection>>,
}

impl FlowRecord {
    /// Is handed to nobody unless it is [described](Self::for_host).
    pub fn new(owner: Arc<dyn Owner>, sent: Meter, received: Meter) -> Self {
        Self { sent, received, owner, started: Instant::now(), entry: Mutex::new(None) }
    }

    pub fn for_route(self, protocol: Protocol, route: &Destination) -> Self {
        let record = self.for_host(protocol, route.name.as_ref().map(ToString::to_string));
        record.edit(|entry| entry.port = Some(route.port));
        record.dialling(route);
        record
    }

    pub fn for_host(self, protocol: Protocol, host: Option<String>) -> Self {
        *lock(&self.entry) = Some(Connection {
            at: now(),
            protocol,
            host,
            address: None,
            port: None,
            verdict: Verdict::Denied,
            rule: String::new(),
            intercepted: false,
            sent_bytes: 0,
            received_bytes: 0,
            duration_ms: 0,
            error: None,
        });
        self
    }

    pub fn edit(&self, change: impl FnOnce(&mut Connection)) {
        lock(&self.entry).as_mut().map(change);
    }

    pub fn dialling(&self, route: &Destination) {
        self.edit(|entry| entry.address = route.address.map(|address| address.to_string()));
    }

    pub fn note(&self, judgement: Judgement) {
        let verdict = if judgement.is_ok() { Verdict::Allowed } else { Verdict::Denied };
        let (Ok(basis) | Err(basis)) = judgement;
        self.edit(|entry| (entry.verdict, entry.rule) = (verdict, basis.to_string()));
    }

    /// The first error stands. A denial after bytes have left must not hide that they did.
    pub fn fail(&self, failure: &FlowError) {
        match failure {
            FlowError::Denied(basis) if self.sent.total() == 0 => self.note(Err(basis.clone())),
            _ => self.edit(|entry| _ = entry.error.get_or_insert_with(|| failure.to_string())),
        }
    }

    /// Puts a denial on record by itself, for a connection that goes on.
    pub fn denied_part(&self, basis: &Basis) {
        if let Some(entry) = lock(&self.entry).clone() {
            let at = now();
            self.owner.record(&Connection {
                at,
                verdict: Verdict::Denied,
                rule: basis.to_string(),
                error: None,
                ..entry
            });
        }
    }

    pub fn connection(&self) -> Option<Connection> {
        Some(Connection {
            sent_bytes: self.sent.total(),
            received_bytes: self.received.total(),
            duration_ms: milliseconds(self.started.elapsed()),
            ..lock(&self.entry).clone()?
        })
    }
}

impl Drop for FlowRecord {
    fn drop(&mut self) {
        if let Some(connection) = self.connection() {
            self.owner.record(&connection);
        }
    }
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn now() -> u64 {
    milliseconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
