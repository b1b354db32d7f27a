//! The one secret that makes a machine a node. Every other that the nodes share comes from it.

use aws_lc_rs::hmac;
use forkyard_store::Sealer;
use forkyard_tenancy::admin_key_from;

#[derive(Debug)]
pub struct ClusterKey(hmac::Key);

impl ClusterKey {
    pub const MIN_CHARACTERS: usize = 32;

    /// White space around the text is not part of it.
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        (text.len() >= Self::MIN_CHARACTERS).then(|| Self(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())))
    }

    /// The seed of the CA that signs the nodes' certificates.
    pub fn link_seed(&self) -> [u8; 32] {
        self.derive("links")
    }

    /// The same on every node, so that it does not matter which starts first.
    pub fn admin_key(&self) -> String {
        admin_key_from(self.derive("first ids"), self.derive("first key"))
    }

    /// It seals only the key that seals the records.
    pub fn sealer(&self) -> Sealer {
        Sealer::new(self.derive("sealing key"))
    }

    fn derive(&self, purpose: &str) -> [u8; 32] {
        hmac::sign(&self.0, purpose.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_the_same_however_its_file_ends() {
        let text = "0123456789abcdef0123456789abcdef";
        let first_key = |text: &str| ClusterKey::new(text).map(|key| key.admin_key());
        assert_eq!(first_key(text), first_key(&format!("{text}\r\n\n")));
        assert_ne!(first_key(text), first_key(&format!("{text}0")));
        assert_eq!(first_key(&format!("{} \n", &text[1..])), None);
    }
}
