//! The guests' name server.
//!
//! No message of a guest's is passed on. Its one question is put afresh to the host's resolver, if the
//! sandbox's rules permit that name.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use forkyard_model::Protocol;
use forkyard_model::policy::HostName;
use forkyard_protocol::GATEWAY_ADDRESS;
use hickory_proto::op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};
use hickory_resolver::net::{DnsError, NetError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::guest::AttachedGuest;
use crate::packet::FlowAddresses;
use crate::policy::{Destination, FlowPurpose};
use crate::record::FlowError;
use crate::relay;

pub const SERVER: SocketAddrV4 = SocketAddrV4::new(GATEWAY_ADDRESS, 53);

/// Room for the longest name with options and padding. A longer query is ignored.
const MAX_QUERY_SIZE: u16 = 1232;
/// How long a connection may take to send its next query, or to take an answer.
const STREAM_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a guest may keep a stand-in address, which the gateway can forget.
const STAND_IN_SECONDS: u32 = 5;

/// Answers a query that came by UDP.
pub fn serve_datagram(guest: &Arc<AttachedGuest>, ends: FlowAddresses, query: &[u8]) {
    if query.len() > MAX_QUERY_SIZE.into() {
        return;
    }
    let Some(flow) = guest.admit(FlowPurpose::NameService, guest.new_record()) else {
        return guest.refuse_datagram(ends);
    };
    let query = query.to_vec();
    tokio::spawn(async move {
        let query = Message::from_vec(&query).ok()?;
        let response = flow.run(respond(&flow.guest, &query)).await??;
        flow.guest.shared.tun.send(ends.datagram(&encode(&response, query.max_payload())?));
        Some(())
    });
}

/// Answers the queries on a TCP connection, one after another.
pub async fn serve_stream(guest: &Arc<AttachedGuest>, mut stream: TcpStream) -> io::Result<()> {
    while let Ok(Ok(query)) = timeout(STREAM_TIMEOUT, read_query(&mut stream)).await {
        let response = respond(guest, &query).await.and_then(|response| encode(&response, u16::MAX));
        let response = response.ok_or(io::ErrorKind::InvalidData)?;
        let length = u16::try_from(response.len()).map_err(io::Error::other)?;
        timeout(STREAM_TIMEOUT, stream.write_all(&[&length.to_be_bytes(), &*response].concat())).await??;
    }
    relay::allow_graceful_close(&stream)
}

async fn read_query(stream: &mut TcpStream) -> io::Result<Message> {
    let length = stream.read_u16().await?;
    if length > MAX_QUERY_SIZE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut query = vec![0; length.into()];
    stream.read_exact(&mut query).await?;
    Message::from_vec(&query).map_err(io::Error::other)
}

/// Gives `None` for a message that is not a query.
async fn respond(guest: &Arc<AttachedGuest>, query: &Message) -> Option<Message> {
    if query.metadata.message_type != MessageType::Query {
        return None;
    }
    let mut response = Message::response(query.metadata.id, query.metadata.op_code);
    response.metadata = Metadata::response_from_request(&query.metadata);
    response.metadata.recursion_available = true;
    response.queries.extend(query.queries.first().cloned());
    if query.edns.is_some() {
        response.edns.insert(Edns::new()).set_max_payload(MAX_QUERY_SIZE);
    }
    match answer(guest, query).await {
        Ok(records) => response.answers = records,
        Err(code) => response.metadata.response_code = code,
    }
    Some(response)
}

async fn answer(guest: &Arc<AttachedGuest>, query: &Message) -> Result<Vec<Record>, ResponseCode> {
    let question = question_of(query)?;
    let name = host_name(question);
    let shown = name.as_ref().map_or_else(|| question.name.to_ascii(), HostName::to_string);
    let record = guest.new_record().for_host(Protocol::Dns, Some(shown));
    let flow = guest.admit(FlowPurpose::Lookup(name.clone()), record).ok_or(ResponseCode::Refused)?;
    // Guests have no IPv6 route, so they get no such addresses. The name is still looked up, since a
    // ready "none" beside a failed IPv4 lookup would make a passing fault look permanent.
    let wants_ipv6 = question.query_type == RecordType::AAAA;
    let kind = if wants_ipv6 { RecordType::A } else { question.query_type };
    let resolver = guest.shared.resolver.current();
    let lookup = resolver.lookup(question.name.clone(), kind);
    let records = match (flow.run(lookup).await.ok_or(ResponseCode::Refused)?, &name) {
        (Ok(lookup), _) => {
            name.iter().for_each(|name| guest.names.learn(name, lookup.answers().iter().filter_map(address)));
            lookup.answers().to_vec()
        }
        (Err(_), Some(name)) if kind == RecordType::A && needs_no_address(guest, name) => {
            let stand_in = RData::A(guest.names.stand_in(name).into());
            vec![Record::from_rdata(question.name.clone(), STAND_IN_SECONDS, stand_in)]
        }
        (Err(error), _) => {
            let code = match error {
                NetError::Dns(DnsError::NoRecordsFound(none)) => none.response_code,
                _ => ResponseCode::ServFail,
            };
            if code != ResponseCode::NoError {
                flow.record.fail(&FlowError::other(code.to_str()));
            }
            return Err(code);
        }
    };
    Ok(if wants_ipv6 { Vec::new() } else { records })
}

fn address(record: &Record) -> Option<Ipv4Addr> {
    match record.data {
        RData::A(address) => Some(address.0),
        _ => None,
    }
}

/// A rule can answer for a host that does not exist, and a proxy may know one that we do not.
fn needs_no_address(guest: &AttachedGuest, name: &HostName) -> bool {
    guest.shared.proxy_for(&Destination::named(name, 0)).is_some()
        || guest.rules().is_ok_and(|rules| rules.intercepts(name, None))
}

/// A label that holds a dot or any other odd byte is written with a backslash, which no host's name has.
pub fn host_name(question: &Query) -> Option<HostName> {
    HostName::parse(&question.name.to_ascii())
}

/// The one ordinary question that a query must hold.
pub fn question_of(query: &Message) -> Result<&Query, ResponseCode> {
    let [question] = query.queries.as_slice() else { return Err(ResponseCode::FormErr) };
    let is_bulk = matches!(question.query_type, RecordType::ANY | RecordType::AXFR | RecordType::IXFR);
    let is_ordinary =
        query.metadata.op_code == OpCode::Query && question.query_class == DNSClass::IN && !is_bulk;
    if is_ordinary { Ok(question) } else { Err(ResponseCode::NotImp) }
}

/// A response that is longer than `limit` is replaced by one that tells the client to use TCP.
fn encode(response: &Message, limit: u16) -> Option<Vec<u8>> {
    let whole = response.to_vec().ok().filter(|bytes| bytes.len() <= limit.into());
    whole.or_else(|| response.truncate().to_vec().ok())
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::Name;
    use hickory_proto::rr::rdata::A;

    use super::*;

    fn query(kinds: &[RecordType]) -> Message {
        let mut query = Message::query();
        query.add_queries(
            kinds.iter().map(|&kind| Query::query(Name::from_ascii("host.example.").unwrap(), kind)),
        );
        query
    }

    #[test]
    fn only_one_ordinary_question_is_taken() {
        let code = |query: &Message| question_of(query).err();
        assert_eq!(code(&query(&[RecordType::TXT])), None);
        assert_eq!(code(&query(&[])), Some(ResponseCode::FormErr));
        assert_eq!(code(&query(&[RecordType::A, RecordType::A])), Some(ResponseCode::FormErr));
        assert_eq!(code(&query(&[RecordType::AXFR])), Some(ResponseCode::NotImp));
        let mut update = query(&[RecordType::SOA]);
        update.metadata.op_code = OpCode::Update;
        assert_eq!(code(&update), Some(ResponseCode::NotImp));
    }

    #[test]
    fn a_response_that_does_not_fit_is_marked_truncated() {
        let mut response = query(&[RecordType::A]).into_response();
        let name = response.queries[0].name.clone();
        response.add_answers(
            (0..100).map(|last| Record::from_rdata(name.clone(), 1, RData::A(A::new(192, 0, 2, last)))),
        );
        let decoded = |limit| Message::from_vec(&encode(&response, limit).unwrap()).unwrap();
        assert_eq!((decoded(512).metadata.truncation, decoded(512).answers.len()), (true, 0));
        assert_eq!((decoded(4096).metadata.truncation, decoded(4096).answers.len()), (false, 100));
    }
}
