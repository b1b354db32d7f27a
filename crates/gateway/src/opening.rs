//! Finding the name in a guest's first bytes. They are all kept, to be passed on. No I/O.

use forkyard_model::policy::HostName;
use rustls::server::Acceptor;

/// Several times a ClientHello with post-quantum keys.
const MAX_OPENING_BYTES: usize = 32 * 1024;
const TLS_HANDSHAKE: u8 = 0x16;
/// A length of 8, and the code 1234.5679.
pub const POSTGRES_TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

#[derive(Debug, PartialEq, Eq)]
pub enum Sniffed {
    TooLittle,
    ServerName(HostName),
    /// What may be the start of PostgreSQL's request for TLS.
    PerhapsPostgres,
    Postgres,
    /// Anything else, be it TLS without a name or malformed.
    Nameless,
}

#[derive(Default)]
pub struct FirstBytes {
    pub bytes: Vec<u8>,
    tls: Option<Box<Acceptor>>,
}

impl FirstBytes {
    /// Takes the next bytes, until it has given another answer than `TooLittle` or `PerhapsPostgres`.
    pub fn sniff(&mut self, more: &[u8]) -> Sniffed {
        self.bytes.extend(more);
        match self.bytes.as_slice() {
            [] => Sniffed::TooLittle,
            bytes if bytes.len() > MAX_OPENING_BYTES => Sniffed::Nameless,
            [TLS_HANDSHAKE, ..] => self.sniff_tls(more).unwrap_or(Sniffed::Nameless),
            bytes if bytes == POSTGRES_TLS_REQUEST => Sniffed::Postgres,
            bytes if POSTGRES_TLS_REQUEST.starts_with(bytes) => Sniffed::PerhapsPostgres,
            _ => Sniffed::Nameless,
        }
    }

    fn sniff_tls(&mut self, mut more: &[u8]) -> Option<Sniffed> {
        let acceptor = self.tls.get_or_insert_default();
        while !more.is_empty() {
            acceptor.read_tls(&mut more).ok().filter(|length| *length > 0)?;
            if let Some(accepted) = acceptor.accept().ok()? {
                return HostName::parse(accepted.client_hello().server_name()?).map(Sniffed::ServerName);
            }
        }
        Some(Sniffed::TooLittle)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use rustls::{ClientConnection, RootCertStore};

    use super::*;
    use crate::tests::seeded;

    fn hello(name: &str) -> Vec<u8> {
        let config = crate::tls::client(Arc::new(RootCertStore::empty()));
        let mut client =
            ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    fn hear_in_pieces(bytes: &[u8], size: usize) -> Sniffed {
        let mut opening = FirstBytes::default();
        let mut answers = bytes.chunks(size).map(|piece| opening.sniff(piece));
        answers
            .find(|heard| !matches!(heard, Sniffed::TooLittle | Sniffed::PerhapsPostgres))
            .unwrap_or(Sniffed::TooLittle)
    }

    #[test]
    fn an_opening_means_the_same_however_it_is_cut() {
        let name = HostName::parse("api.example.test").unwrap();
        for size in [1, 7, 4096] {
            assert_eq!(hear_in_pieces(&hello("API.example.test"), size), Sniffed::ServerName(name.clone()));
            assert_eq!(hear_in_pieces(&hello("192.0.2.1"), size), Sniffed::Nameless);
            assert_eq!(hear_in_pieces(&POSTGRES_TLS_REQUEST, size), Sniffed::Postgres);
            assert_eq!(
                hear_in_pieces(b"GET / HTTP/1.1\r\nHost: api.example.test\r\n", size),
                Sniffed::Nameless
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_guest_cannot_make_us_keep_more_than_the_limit(length in 0..=u16::MAX, fill: u8) {
            let [high, low] = length.to_be_bytes();
            let mut bytes = vec![TLS_HANDSHAKE, 3, 1, 0, 4, 1, 0, high, low];
            bytes.extend([TLS_HANDSHAKE, 3, 1, 0, 255].into_iter().chain([fill; 255]).collect::<Vec<_>>().repeat(128));
            prop_assert_eq!(hear_in_pieces(&bytes, 4096), Sniffed::Nameless);
        }
    }
}
