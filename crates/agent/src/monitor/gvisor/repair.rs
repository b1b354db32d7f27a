//! Amending gVisor's saved kernel where a restore would get it wrong.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::state_file::{SavedNumber, SavedType, SavedValue, StateReader};

/// Fails if the kernel could not be restored. A file in another format is of a later release, and is left as it is.
pub fn repair(mut file: &File) -> io::Result<()> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let Some(mut reader) = StateReader::new(&bytes) else { return Ok(()) };
    loop {
        let (mut epoll, mut tcp) = (EpollEntries::default(), TcpEndpoints::default());
        let mut networks = NetworkNamespaces::default();
        let read = reader.graph(|number, object, types| {
            networks.note(&object, types);
            epoll.note(number, &object, types);
            tcp.note(&object, types);
        });
        let Some(()) = read else { return Ok(()) };
        networks.require_one()?;
        for (old, new) in epoll.changes().chain(tcp.changes()?) {
            file.write_all_at(&reader.replaced(&old, new), old.place.start as u64)?;
        }
    }
}

/// A restore empties every network namespace but the first, and moves its sockets into that one. Before a save the agent
/// looks for a thread in another namespace. One that only a mount, a descriptor or a socket keeps shows nowhere but here.
#[derive(Default)]
struct NetworkNamespaces {
    count: usize,
}

impl NetworkNamespaces {
    const NAMESPACE: &str = "pkg/sentry/inet.Namespace";

    fn note(&mut self, object: &SavedValue, types: &[SavedType]) {
        self.count += usize::from(object.field(types, Self::NAMESPACE, "isRoot").is_some());
    }

    fn require_one(self) -> io::Result<()> {
        if self.count > 1 {
            return Err(io::Error::other("it has a nested network namespace"));
        }
        Ok(())
    }
}

/// Before April 2026 gVisor can save the entry of a file that was removed from an `epoll` set, and then reports its
/// events with data that the program has long freed. An entry whose mask is zero stays silent.
#[derive(Default)]
struct EpollEntries {
    /// Each with the number of its entry.
    masks: Vec<(u64, SavedNumber)>,
    in_use: HashSet<u64>,
}

impl EpollEntries {
    const ENTRY: &str = "pkg/sentry/vfs.epollInterest";
    const KEY: &str = "pkg/sentry/vfs.epollInterestKey";

    fn note(&mut self, number: u64, object: &SavedValue, types: &[SavedType]) {
        if let SavedValue::Map(entries) = object {
            self.in_use.extend(entries.iter().filter_map(|entry| match entry {
                (key, SavedValue::Reference(entry)) => key.field(types, Self::KEY, "num").map(|_| *entry),
                _ => None,
            }));
        } else if let Some(SavedValue::Number(mask)) = object.field(types, Self::ENTRY, "mask") {
            self.masks.push((number, mask.clone()));
        }
    }

    fn changes(self) -> impl Iterator<Item = (SavedNumber, u8)> {
        let removed = self.masks.into_iter().filter(move |(number, _)| !self.in_use.contains(number));
        removed.map(|(_, mask)| (mask, 0))
    }
}

/// A restored network stack picks other sequence numbers, so an endpoint in `TIME_WAIT` would ignore the next
/// connection from its port for a minute. Before November 2024 gVisor saves the endpoints without their stack.
#[derive(Default)]
struct TcpEndpoints {
    /// Of those that were saved without it.
    states: Vec<SavedNumber>,
    /// Of each stack that was saved.
    time_wait_timeouts: Vec<SavedNumber>,
}

impl TcpEndpoints {
    const ENDPOINT: &str = "pkg/tcpip/transport/tcp.Endpoint";
    const PROTOCOL: &str = "pkg/tcpip/transport/tcp.protocol";
    const HANDSHAKING: [u64; 2] = [2, 3];
    const TIME_WAIT: u64 = 6;
    const CLOSE: u8 = 7;

    fn note(&mut self, object: &SavedValue, types: &[SavedType]) {
        if let Some(SavedValue::Number(timeout)) = object.field(types, Self::PROTOCOL, "timeWaitTimeout") {
            self.time_wait_timeouts.push(timeout.clone());
        } else if let Some(SavedValue::Number(state)) = object.field(types, Self::ENDPOINT, "state")
            // Only a release that saves its stack saves this.
            && object.field(types, Self::ENDPOINT, "isRegistered").is_none()
        {
            self.states.push(state.clone());
        }
    }

    /// No link of a sandbox's delays a packet, so it can do without `TIME_WAIT`.
    fn changes(self) -> io::Result<impl Iterator<Item = (SavedNumber, u8)>> {
        // The restore would deadlock. With the processes stopped, only a full backlog keeps a handshake waiting.
        if self.states.iter().any(|state| Self::HANDSHAKING.contains(&state.value)) {
            return Err(io::Error::other(
                "a connection within it is waiting for a listener whose backlog is full",
            ));
        }
        let lingering = self.states.into_iter().filter(|state| state.value == Self::TIME_WAIT);
        let timeouts = self.time_wait_timeouts.into_iter().map(|timeout| (timeout, 0));
        Ok(lingering.map(|state| (state, Self::CLOSE)).chain(timeouts))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use super::super::save::in_memory;
    use super::*;

    /// A graph of one TCP protocol, whose timeout takes two bytes.
    fn graph(timeout: [u8; 2]) -> Vec<u8> {
        let text = |text: &str| [&[u8::try_from(text.len()).unwrap()], text.as_bytes()].concat();
        let one_object = b"\x81\x80\x80\x80\x80\x80\x80\x80\x80\x01".to_vec();
        let kind = [vec![17], text(TcpEndpoints::PROTOCOL), vec![2], text("minRTO"), text("timeWaitTimeout")];
        [one_object, kind.concat(), vec![2, 1, 11, 1, 13, 2, 1, 9, 1], timeout.to_vec()].concat()
    }

    #[test]
    fn a_number_is_changed_in_place_in_each_release_s_layout() {
        let chunked = |graph: Vec<u8>| graph.into_iter().flat_map(|byte| [0, 0, 0, 1, byte]).collect();
        for (digest_bytes, is_chunked) in [(32, true), (32, false), (0, false)] {
            let state = |timeout| {
                let graphs = if is_chunked { chunked(graph(timeout)) } else { graph(timeout) };
                [b"gVisorSF\0\0\0\0\0\0\0\x02{}".to_vec(), vec![0xff; digest_bytes], graphs].concat()
            };
            let (mut file, mut repaired) = (in_memory(&state([0xe8, 0x07])).unwrap(), Vec::new());
            file.rewind().and_then(|()| repair(&file)).unwrap();
            file.rewind().and_then(|()| file.read_to_end(&mut repaired)).unwrap();
            assert_eq!(repaired, state([0x80, 0]));
        }
    }
}
