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

use forkyard_wire::policy::HostName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::dial::{self, Outside};
use crate::guest::Flow;
use crate::opening::{Heard, Opening, POSTGRES_TLS_REQUEST};
use crate::policy::{Basis, Greeting, Purpose, Route};
use crate::tcp::Pending;
use crate::ticket::Failure;
use crate::{intercept, relay};

/// How long one dial holds up a SYN. A guest that is still trying then starts another with its next.
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a guest may take to say which name it wants.
const OPENING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a dial is put off for a guest that says nothing, and so may be waiting for the host to speak.
const SILENCE: Duration = Duration::from_millis(250);
const READ_SIZE: usize = 2048;

pub async fn serve(flow: &Arc<Flow>, pending: Pending, asked: Route) -> Result<(), Failure> {
    let rules = flow.guest.rules()?;
    let is_open = rules.judge(&nameless(asked.clone())).is_ok();
    let name_matters = flow.guest.shared.proxy_for(&asked).is_some()
        || asked.name.as_ref().is_some_and(|name| rules.intercepts(name, asked.address));
    let mut outside = None;
    if is_open && !name_matters {
        flow.turn_to(nameless(asked.clone()))?;
        let Ok(dialled) = timeout(DIAL_TIMEOUT, dial::one(flow, &asked, nameless)).await else {
            pending.ignore();
            return Err(Failure::other("the host did not answer"));
        };
        outside = Some(dialled?);
    }
    let inside = pending.accept().await?;
    if flow.guest.allowance.has_many_connections() {
        relay::shrink_buffers(&inside)?;
    }
    let mut call = Call { flow, asked, inside, outside, opening: Opening::default() };
    let greeting = if is_open { call.overhear().await } else { call.demand_name().await? };
    flow.ticket.edit(|entry| entry.host = greeting.name().map(HostName::to_string).or(entry.host.take()));
    match greeting {
        Greeting::Tls(name) if flow.guest.rules()?.intercepts(&name, call.asked.address) => {
            let Call { inside, opening, asked, outside, .. } = call;
            drop(outside);
            intercept::serve(flow, inside, opening.bytes, name, asked.port).await
        }
        greeting => call.pass(greeting, is_open).await,
    }
}

fn nameless(route: Route) -> Purpose {
    Purpose::Tunnel(route, Greeting::Nameless)
}

/// A connection that has been accepted.
struct Call<'a> {
    flow: &'a Flow,
    asked: Route,
    inside: TcpStream,
    outside: Option<Outside>,
    opening: Opening,
}

impl Call<'_> {
    /// Listens for a name where none is needed, for as long as that keeps nobody waiting.
    async fn overhear(&mut self) -> Greeting {
        let Self { flow, asked, inside, outside, opening } = self;
        let guest_speaks = async {
            inside.peek(&mut [0]).await.ok()?;
            timeout(OPENING_TIMEOUT, listen(inside, opening, false)).await.ok()
        };
        tokio::select! {
            biased;
            heard = guest_speaks => match heard {
                Some(Heard::ServerName(name)) => Greeting::Tls(name),
                _ => Greeting::Nameless,
            },
            () = host_speaks(flow, asked, outside) => Greeting::Nameless,
        }
    }

    /// Listens for the name that alone can allow the connection.
    async fn demand_name(&mut self) -> Result<Greeting, Failure> {
        let Self { flow, inside, opening, .. } = self;
        let greeting = async {
            let mut heard = listen(inside, opening, true).await;
            let is_postgres = heard == Heard::Postgres;
            if is_postgres {
                inside.write_all(b"S").await.ok()?;
                *opening = Opening::default();
                heard = listen(inside, opening, false).await;
            }
            let Heard::ServerName(name) = heard else { return None };
            Some(if is_postgres { Greeting::Postgres(name) } else { Greeting::Tls(name) })
        };
        // Until a name is heard, this is what the record should say.
        flow.ticket.note(flow.guest.rules()?.judge(&nameless(self.asked.clone())));
        Ok(timeout(OPENING_TIMEOUT, greeting).await.ok().flatten().unwrap_or_else(|| {
            flow.ticket.fail(&Failure::other("it sent no TLS name, and only a subnet or `*` allows that"));
            Greeting::Nameless
        }))
    }

    async fn pass(mut self, greeting: Greeting, is_open: bool) -> Result<(), Failure> {
        let (flow, ticket) = (self.flow, &self.flow.ticket);
        let tunnel = |route| Purpose::Tunnel(route, greeting.clone());
        let Outside { mut stream, early } = match self.outside.take() {
            Some(outside) => flow.turn_to(tunnel(self.asked)).map(|()| outside)?,
            None => {
                let route = route_for(flow, self.asked, greeting.name(), is_open)?;
                dial::first_of(flow, &route, tunnel, |purpose| flow.turn_to(purpose)).await?.0
            }
        };
        if let Greeting::Postgres(_) = greeting {
            timeout(OPENING_TIMEOUT, ask_postgres_for_tls(&mut stream)).await.map_err(io::Error::from)??;
        }
        stream.write_all(&self.opening.bytes).await?;
        ticket.sent.pass(self.opening.bytes.len()).await;
        drop(self.opening);
        self.inside.write_all(&early).await?;
        ticket.received.pass(early.len()).await;
        Ok(relay::join(&self.inside, &stream, &ticket.sent, &ticket.received).await?)
    }
}

/// The address that the guest dialled counts if it is allowed by itself, or is our answer for the name.
fn route_for(flow: &Flow, asked: Route, name: Option<&HostName>, is_open: bool) -> Result<Route, Basis> {
    match name {
        Some(name) if asked.name.as_ref() != Some(name) && !(is_open && asked.address.is_some()) => {
            // The lookup is itself a way out, so it needs permission and counts against the cap.
            drop(flow.branch(Purpose::Lookup(Some(name.clone())))?);
            Ok(Route::named(name, asked.port))
        }
        _ => Ok(asked),
    }
}

/// Reads until the bytes tell something. An end or an error is left for whoever reads next to find.
async fn listen(inside: &mut TcpStream, opening: &mut Opening, expect_postgres: bool) -> Heard {
    let mut buffer = vec![0; READ_SIZE];
    loop {
        let Ok(length @ 1..) = inside.read(&mut buffer).await else { return Heard::Nameless };
        match opening.hear(&buffer[..length]) {
            Heard::TooLittle => {}
            Heard::PerhapsPostgres if expect_postgres => {}
            heard => return heard,
        }
    }
}

/// Resolves when the host has spoken or gone, dialling it first if that was put off.
async fn host_speaks(flow: &Flow, asked: &Route, outside: &mut Option<Outside>) {
    if outside.is_none() {
        sleep(SILENCE).await;
        let dialled = dial::first_of(flow, asked, nameless, |purpose| flow.turn_to(purpose)).await;
        *outside = dialled.ok().map(|(outside, ())| outside);
    }
    match outside {
        Some(outside) if outside.early.is_empty() => drop(outside.stream.peek(&mut [0]).await),
        Some(_) => {}
        // A rule may yet answer for a host that is down.
        None => sleep(OPENING_TIMEOUT).await,
    }
}

async fn ask_postgres_for_tls(stream: &mut TcpStream) -> io::Result<()> {
    stream.write_all(&POSTGRES_TLS_REQUEST).await?;
    match stream.read_u8().await? {
        b'S' => Ok(()),
        _ => Err(io::Error::other("the host is not a PostgreSQL server that takes TLS")),
    }
}
