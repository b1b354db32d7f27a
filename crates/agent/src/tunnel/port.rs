//! The guest's TCP ports: which are listening, and connecting to one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::Bytes;
use forkyard_protocol::agent::{MAX_LISTENERS, RefusalKind};
use forkyard_protocol::packet::pack;
use futures_util::{Stream, stream};
use rustix::net::sockopt;
use tokio::net::TcpStream;

use super::Tunnels;
use crate::refusal::{Result, cannot};

/// A server that binds `localhost` gets either one, depending on its resolver.
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// For each direction of a connection. Left to itself the kernel would hold megabytes for each visitor who
/// stalls, out of the sandbox's memory.
const SOCKET_BUFFER_BYTES: usize = 128 * 1024;
const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
/// How much of each table is read. Listeners come before connections.
const MAX_TABLE_ROWS: usize = 4096;
const LISTENING: &str = "0A";

/// Connects to a port, and gives what it sends.
pub async fn dial(
    tunnels: &Tunnels,
    id: String,
    port: u16,
) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
    let connect = async {
        let socket = TcpStream::connect(LOOPBACK.map(|ip| SocketAddr::new(ip, port)).as_slice()).await?;
        socket.set_nodelay(true)?;
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
        sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
        tunnels.open(id, socket.into_std()?.into())
    };
    let socket = connect
        .await
        .map_err(|error| cannot(RefusalKind::NotListening, format_args!("connect to port {port}"), error))?;
    Ok(stream::try_unfold(socket, |socket| async {
        let bytes = socket.read().await?;
        Ok((!bytes.is_empty()).then_some((Bytes::from(pack(&bytes)), socket)))
    }))
}

/// In the order of their ports.
pub fn listeners() -> Result<Vec<SocketAddr>> {
    let mut listeners = Vec::new();
    for path in TABLES {
        match File::open(path).and_then(|table| listeners_in(BufReader::new(table))) {
            Ok(found) => listeners.extend(found),
            // A kernel without IPv6 has no table for it.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(cannot(RefusalKind::Internal, format_args!("read {path}"), error)),
        }
    }
    listeners.sort_by_key(|address| (address.port(), address.ip()));
    listeners.dedup();
    listeners.truncate(MAX_LISTENERS);
    Ok(listeners)
}

fn listeners_in(table: impl BufRead) -> io::Result<Vec<SocketAddr>> {
    table.lines().take(MAX_TABLE_ROWS).filter_map(|row| row.map(|row| listener(&row)).transpose()).collect()
}

/// A row begins with its number, the local address, the remote address and the state.
fn listener(row: &str) -> Option<SocketAddr> {
    let mut fields = row.split_ascii_whitespace();
    let (ip, port) = fields.nth(1)?.split_once(':')?;
    fields.nth(1).filter(|state| *state == LISTENING)?;
    // An address is printed as 32-bit words in the machine's own byte order.
    let word = |index: usize| {
        u32::from_str_radix(ip.get(8 * index..8 * (index + 1))?, 16).ok().map(u32::to_ne_bytes)
    };
    let ip = match ip.len() {
        8 => IpAddr::from(word(0)?),
        32 => IpAddr::from(<[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].concat()).ok()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use forkyard_protocol::agent::MAX_ANSWER_BYTES;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::message;

    const HEADING: &str = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt\n";

    fn row(ip: IpAddr, port: u16, state: u8) -> String {
        let octets = match ip {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let words = octets.chunks(4).map(|word| u32::from_ne_bytes(word.try_into().unwrap()));
        let ip: String = words.map(|word| format!("{word:08X}")).collect();
        format!("   7: {ip}:{port:04X} {ip}:000A {state:02X} 00000000:00000000 00:00000000 00000000\n")
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_listening_rows_are_read(sockets in prop::collection::vec((any::<IpAddr>(), any::<u16>(), 8..12_u8), 0..20)) {
            let rows: String = sockets.iter().map(|&(ip, port, state)| row(ip, port, state)).collect();
            let listening = sockets.iter().filter(|(.., state)| *state == 10);
            let expected: Vec<_> = listening.map(|(ip, port, _)| SocketAddr::new(ip.to_canonical(), *port)).collect();
            prop_assert_eq!(listeners_in(format!("{HEADING}{rows}").as_bytes()).unwrap(), expected);
        }

        #[test]
        fn a_damaged_address_is_never_taken_for_another(ip: IpAddr, port: u16, at in 6..14_usize, damage in "[g-z€é:-]{1,3}") {
            let mut row = row(ip, port, 10);
            row.replace_range(at..at + damage.len(), &damage);
            prop_assert_eq!(listener(&row), None);
        }
    }

    #[test]
    fn a_real_listener_is_found_in_this_kernels_table() {
        let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        assert!(listeners().unwrap().contains(&socket.local_addr().unwrap()));
    }

    #[test]
    fn the_longest_list_fits_in_an_answer() {
        let longest = SocketAddr::new(Ipv6Addr::from([0xff; 16]).into(), u16::MAX);
        assert!(message::line(&vec![longest; MAX_LISTENERS]).len() < MAX_ANSWER_BYTES);
    }
}
