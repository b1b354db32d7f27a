//! Amending gVisor's saved kernel where a restore would get it wrong. Debian 13's release has each of these faults.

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
        let read = reader.graph(|number, object, types| {
            epoll.note(number, &object, types);
            tcp.note(&object, types);
        });
        let Some(()) = read else { return Ok(()) };
        for (old, new) in epoll.changes().chain(tcp.changes()?) {
            file.write_all_at(&reader.replaced(&old, new), old.place.start as u64)?;
        }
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
        } else if let Some(SavedValue::Unsigned(mask)) = object.field(types, Self::ENTRY, "mask") {
            self.masks.push((number, mask.clone()));
        }
    }

    fn changes(self) -> impl Iterator<Item = (SavedNumber, u8)> {
        let removed = self.masks.into_iter().filter(move |(number, _)| !self.in_use.contains(number));
        removed.map(|(_, mask)| (mask, 0))
    }
}

/// Before November 2024 gVisor saves no network stack, and enters its TCP endpoints into a new one.
#[derive(Default)]
struct TcpEndpoints {
    states: Vec<SavedNumber>,
}

impl TcpEndpoints {
    const ENDPOINT: &str = "pkg/tcpip/transport/tcp.Endpoint";
    const HANDSHAKING: [u64; 2] = [2, 3];
    const TIME_WAIT: u64 = 6;
    const CLOSE: u8 = 7;

    fn note(&mut self, object: &SavedValue, types: &[SavedType]) {
        if let Some(SavedValue::Unsigned(state)) = object.field(types, Self::ENDPOINT, "state")
            // Only a release that saves its stack saves this.
            && object.field(types, Self::ENDPOINT, "isRegistered").is_none()
        {
            self.states.push(state.clone());
        }
    }

    fn changes(self) -> io::Result<impl Iterator<Item = (SavedNumber, u8)>> {
        // The restore would deadlock. With the processes stopped, only a full backlog keeps a handshake waiting.
        if self.states.iter().any(|state| Self::HANDSHAKING.contains(&state.value)) {
            return Err(io::Error::other(
                "a connection within it is waiting for a listener whose backlog is full",
            ));
        }
        // The new stack has other sequence numbers, so one in TIME_WAIT would ignore its next connection for a minute.
        let lingering = self.states.into_iter().filter(|state| state.value == Self::TIME_WAIT);
        Ok(lingering.map(|state| (state, Self::CLOSE)))
    }
}
