//! A sandbox's own certificate authority. Its key never enters a guest.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use forkyard_model::policy::HostName;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Clone)]
pub struct Authority {
    /// In PEM, like the key.
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        Ok(Self { certificate: description(&key).self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Makes a certificate and its key for one connection, which takes less time than the handshake.
    pub(crate) fn issue_certificate(
        &self,
        name: &HostName,
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
        let mut leaf = CertificateParams::new([name.to_string()])?;
        leaf.distinguished_name.push(DnType::CommonName, "Forkyard gateway");
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python refuses a certificate without it.
        leaf.use_authority_key_identifier_extension = true;
        let (own_key, leaf_key) = (KeyPair::from_pem(&self.key)?, KeyPair::generate()?);
        let certificate = leaf.signed_by(&leaf_key, &Issuer::new(description(&own_key), own_key))?;
        Ok((certificate.into(), PrivateKeyDer::Pkcs8(leaf_key.serialize_der().into())))
    }
}

/// It follows from the key alone, and must stay as it is for the certificates that guests already hold.
/// Each has a name of its own, as an exported disk can bring an earlier authority along.
fn description(key: &KeyPair) -> CertificateParams {
    let mark = URL_SAFE_NO_PAD.encode(&digest(&SHA256, key.public_key_raw()).as_ref()[..9]);
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("Forkyard sandbox CA {mark}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

impl fmt::Debug for Authority {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Authority").finish_non_exhaustive()
    }
}
