//! A guest's TCP connection, from its SYN to its end.
//!
//! ```text
//! the address is allowed ── dial ─ accept ─┐              ┌─ its host has rules ──▶ intercepted
//!                                          ├─ first bytes ┼─ the address is allowed ─▶ passed to it
//! only a name could allow it ───── accept ─┘              └─ the name is allowed ──▶ passed to our own
//!                                                                                   answer for the name
//! ```
//!
//! Dialling first is what lets the guest's `connect()` tell the truth. It is put off where the name may
//! change the way: for a host that has rules, and behind a proxy, which wants to be told names.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use forkyard_model::policy::HostName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::dial;
use crate::guest::Flow;
use crate::handshake::PendingHandshake;
use crate::opening::{FirstBytes, POSTGRES_TLS_REQUEST, Sniffed};
use crate::outbound::Outbound;
use crate::policy::{Basis, Destination, FlowPurpose, Greeting};
use crate::record::FlowError;
use crate::{intercept, relay};

/// How long one dial holds up a SYN. A guest that is still trying then starts another with its next.
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a guest may take to say which name it wants.
const OPENING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a dial is put off for a guest that says nothing, and so may be waiting for the host to speak.
const SILENCE: Duration = Duration::from_millis(250);
const READ_SIZE: usize = 2048;

pub async fn serve(flow: &Arc<Flow>, pending: PendingHandshake, asked: Destination) -> Result<(), FlowError> {
    let rules = flow.guest.rules()?;
    let is_open = rules.judge(&nameless(asked.clone())).is_ok();
    let name_matters = flow.guest.shared.proxy_for(&asked).is_some()
        || asked.name.as_ref().is_some_and(|name| rules.intercepts(name, asked.address));
    let mut outside = None;
    if is_open && !name_matters {
        flow.change_purpose(nameless(asked.clone()))?;
        let Ok(dialled) = timeout(DIAL_TIMEOUT, dial::one(flow, &asked, nameless)).await else {
            pending.ignore();
            return Err(FlowError::other("the host did not answer"));
        };
        outside = Some(dialled?);
    }
    let inside = pending.accept().await?;
    if flow.guest.allowance.has_many_connections() {
        relay::shrink_buffers(&inside)?;
    }
    let mut call = AcceptedConnection { flow, asked, inside, outside, opening: FirstBytes::default() };
    let greeting = if is_open { call.sniff_name().await? } else { call.require_name().await? };
    flow.record.edit(|entry| entry.host = greeting.name().map(HostName::to_string).or(entry.host.take()));
    match greeting {
        Greeting::Tls(name) if flow.guest.rules()?.intercepts(&name, call.asked.address) => {
            let AcceptedConnection { inside, opening, asked, outside, .. } = call;
            drop(outside);
            permit_lookup(flow, &asked, &name)?;
            intercept::serve(flow, inside, opening.bytes, name, asked.port).await
        }
        greeting => call.pass(greeting, is_open).await,
    }
}

fn nameless(route: Destination) -> FlowPurpose {
    FlowPurpose::Tunnel(route, Greeting::Nameless)
}

/// A connection that has been accepted.
struct AcceptedConnection<'a> {
    flow: &'a Flow,
    asked: Destination,
    inside: TcpStream,
    outside: Option<Outbound>,
    opening: FirstBytes,
}

impl AcceptedConnection<'_> {
    /// Listens for a name where none is needed, for as long as that keeps nobody waiting.
    async fn sniff_name(&mut self) -> io::Result<Greeting> {
        let Self { flow, asked, inside, outside, opening } = self;
        let guest_speaks = async {
            inside.peek(&mut [0]).await?;
            timeout(OPENING_TIMEOUT, listen(inside, opening, false)).await.unwrap_or(Ok(Sniffed::Nameless))
        };
        tokio::select! {
            biased;
            heard = guest_speaks => Ok(match heard? {
                Sniffed::ServerName(name) => Greeting::Tls(name),
                _ => Greeting::Nameless,
            }),
            spoken = host_speaks(flow, asked, outside) => spoken.map(|()| Greeting::Nameless),
        }
    }

    /// Listens for the name that alone can allow the connection.
    async fn require_name(&mut self) -> Result<Greeting, FlowError> {
        let Self { flow, inside, opening, .. } = self;
        let greeting = async {
            let mut heard = listen(inside, opening, true).await.ok()?;
            let is_postgres = heard == Sniffed::Postgres;
            if is_postgres {
                inside.write_all(b"S").await.ok()?;
                *opening = FirstBytes::default();
                heard = listen(inside, opening, false).await.ok()?;
            }
            let Sniffed::ServerName(name) = heard else { return None };
            Some(if is_postgres { Greeting::Postgres(name) } else { Greeting::Tls(name) })
        };
        // Until a name is heard, this is what the record should say.
        flow.record.note(flow.guest.rules()?.judge(&nameless(self.asked.clone())));
        let greeting = timeout(OPENING_TIMEOUT, greeting).await.ok().flatten();
        greeting.ok_or_else(|| FlowError::other("it sent no TLS name, and only a subnet or `*` allows that"))
    }

    async fn pass(mut self, greeting: Greeting, is_open: bool) -> Result<(), FlowError> {
        let (flow, record) = (self.flow, &self.flow.record);
        let tunnel = |route| FlowPurpose::Tunnel(route, greeting.clone());
        let Outbound { mut stream, early } = match self.outside.take() {
            Some(outside) => flow.change_purpose(tunnel(self.asked)).map(|()| outside)?,
            None => {
                let route = route_for(flow, self.asked, &greeting, is_open)?;
                dial::first_of(flow, &route, tunnel, |purpose| flow.change_purpose(purpose)).await?.0
            }
        };
        if let Greeting::Postgres(_) = greeting {
            timeout(OPENING_TIMEOUT, ask_postgres_for_tls(&mut stream)).await.map_err(io::Error::from)??;
        }
        stream.write_all(&self.opening.bytes).await?;
        record.sent.pass(self.opening.bytes.len()).await;
        drop(self.opening);
        self.inside.write_all(&early).await?;
        record.received.pass(early.len()).await;
        Ok(relay::join(&self.inside, &stream, &record.sent, &record.received).await?)
    }
}

/// The address that the guest dialled counts only if it is allowed by itself.
fn route_for(
    flow: &Flow,
    asked: Destination,
    greeting: &Greeting,
    is_open: bool,
) -> Result<Destination, Basis> {
    let Some(name) = greeting.name() else { return Ok(asked) };
    let by_name = Destination::named(name, asked.port);
    if is_open && asked.address.is_some() {
        if asked.name.as_ref().is_none_or(|latest| latest == name) {
            return Ok(asked);
        }
        // Names can share an address, and a proxy must be told the right one or none.
        if flow.guest.shared.proxy_for(&asked).is_none()
            || flow.guest.rules()?.judge(&FlowPurpose::Tunnel(by_name.clone(), greeting.clone())).is_err()
        {
            return Ok(Destination { name: None, ..asked });
        }
    }
    permit_lookup(flow, &asked, name).map(|()| by_name)
}

/// Looking a name up is itself a way out. It needs permission and counts against the cap, unless the
/// guest has just paid for the same.
fn permit_lookup(flow: &Flow, asked: &Destination, name: &HostName) -> Result<(), Basis> {
    let lookup = FlowPurpose::Lookup(Some(name.clone()));
    if asked.name.as_ref() == Some(name) {
        flow.guest.rules()?.judge(&lookup).map(drop)
    } else {
        flow.branch(lookup).map(drop)
    }
}

/// Reads until the bytes tell something, or end.
async fn listen(
    inside: &mut TcpStream,
    opening: &mut FirstBytes,
    expect_postgres: bool,
) -> io::Result<Sniffed> {
    let mut buffer = vec![0; READ_SIZE];
    loop {
        let length @ 1.. = inside.read(&mut buffer).await? else { return Ok(Sniffed::Nameless) };
        match opening.sniff(&buffer[..length]) {
            Sniffed::TooLittle => {}
            Sniffed::PerhapsPostgres if expect_postgres => {}
            heard => return Ok(heard),
        }
    }
}

/// Resolves when the host has spoken or gone, dialling it first if that was put off.
async fn host_speaks(flow: &Flow, asked: &Destination, outside: &mut Option<Outbound>) -> io::Result<()> {
    if outside.is_none() {
        sleep(SILENCE).await;
        let dialled = dial::first_of(flow, asked, nameless, |purpose| flow.change_purpose(purpose)).await;
        *outside = dialled.ok().map(|(outside, ())| outside);
    }
    match outside {
        Some(outside) if outside.early.is_empty() => _ = outside.stream.peek(&mut [0]).await?,
        Some(_) => {}
        // A rule may yet answer for a host that is down.
        None => sleep(OPENING_TIMEOUT).await,
    }
    Ok(())
}

async fn ask_postgres_for_tls(stream: &mut TcpStream) -> io::Result<()> {
    stream.write_all(&POSTGRES_TLS_REQUEST).await?;
    match stream.read_u8().await? {
        b'S' => Ok(()),
        _ => Err(io::Error::other("the host is not a PostgreSQL server that takes TLS")),
    }
}
