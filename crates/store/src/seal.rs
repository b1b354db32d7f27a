//! Sealing of secrets at rest, with AES-256-GCM.
//!
//! The key lives in a file beside the database, or in a cluster under the cluster's key, so that a dump or a
//! stray copy of the database alone gives no secret away.

use std::io::{self, Write};
use std::path::Path;
use std::{fmt, fs};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, random_bytes};

/// The nonce and then the ciphertext, in base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealed(String);

#[derive(Debug)]
pub struct Sealer {
    pub(crate) key: SealingKey,
    cipher: RandomizedNonceKey,
    fingerprints: hmac::Key,
}

pub(crate) struct SealingKey(pub [u8; 32]);

impl fmt::Debug for SealingKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Key").finish_non_exhaustive()
    }
}

impl Sealer {
    pub fn new(key: [u8; 32]) -> Self {
        let cipher = RandomizedNonceKey::new(&AES_256_GCM, &key).expect("the key has the cipher's size");
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), b"fingerprints");
        Self {
            key: SealingKey(key),
            cipher,
            fingerprints: hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref()),
        }
    }

    pub(crate) fn random() -> Self {
        Self::new(random_bytes())
    }

    /// Loads the key, making it first if the file does not exist.
    pub fn open(file: &Path) -> Result<Self, Error> {
        let load = || {
            if !file.try_exists()? {
                create_key(file)?;
            }
            fs::read(file)?.try_into().map_err(|_| io::Error::other("it is not 32 bytes"))
        };
        load().map(Self::new).map_err(Error::SealingKey)
    }

    /// A hash of text that may hold secrets. It is keyed, so that they cannot be guessed from it.
    pub fn fingerprint(&self, text: &str) -> String {
        hex::encode(hmac::sign(&self.fingerprints, text.as_bytes()))
    }

    /// Stands for the key, and gives nothing of it away.
    pub fn identity(&self) -> u64 {
        let tag = hmac::sign(&self.fingerprints, b"identity");
        u64::from_be_bytes(*tag.as_ref().first_chunk().expect("a tag has 32 bytes"))
    }

    /// Seals a value so that it opens only for the same `owner`, the id of the record that holds it.
    pub fn seal(&self, owner: impl AsRef<str>, value: &impl Serialize) -> Sealed {
        let mut bytes = serde_json::to_vec(value).expect("a secret has only text for keys");
        let nonce = self.cipher.seal_in_place_append_tag(Aad::from(owner.as_ref()), &mut bytes);
        let nonce = nonce.expect("a secret is far shorter than the cipher's limit");
        Sealed(STANDARD.encode([nonce.as_ref().as_slice(), &bytes].concat()))
    }

    pub fn unseal<T: DeserializeOwned>(&self, owner: impl AsRef<str>, sealed: &Sealed) -> Result<T, Error> {
        let open = || {
            let mut bytes = STANDARD.decode(&sealed.0).ok()?;
            let (nonce, ciphertext) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            let plain = self
                .cipher
                .open_in_place(Nonce::from(&*nonce), Aad::from(owner.as_ref()), ciphertext)
                .ok()?;
            serde_json::from_slice(plain).ok()
        };
        open().ok_or(Error::Unseal)
    }
}

fn create_key(file: &Path) -> io::Result<()> {
    let directory = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(&random_bytes::<32>())?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(file)?;
    fs::File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_own_key_and_owner() {
        let directory = tempfile::tempdir().unwrap();
        let sealer = |name| Sealer::open(&directory.path().join(name)).unwrap();
        let sealed = sealer("key").seal("box_1", &"hunter2");

        assert_eq!(sealer("key").unseal::<String>("box_1", &sealed).unwrap(), "hunter2");
        assert!(sealer("key").unseal::<String>("box_2", &sealed).is_err());
        assert!(sealer("other").unseal::<String>("box_1", &sealed).is_err());
    }
}
