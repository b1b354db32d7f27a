//! Checking PostgreSQL's certificate as libpq does. Unlike the web's rules, that lets a certificate be its own
//! root, and name its host only as its common name.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::{Certificate, TbsCertificate, Version};

#[derive(Debug)]
pub(super) struct Verifier {
    /// With none, any certificate will do.
    roots: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        roots: Vec<CertificateDer<'static>>,
        checks_name: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(roots.clone());
        Self { roots: Some((anchors, roots)), checks_name, algorithms }
    }

    pub fn accepting_any(algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { roots: None, checks_name: false, algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some((anchors, roots)) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let (fields, parsed) = (fields_of(certificate)?, ParsedCertificate::try_from(certificate));
        if roots.contains(certificate) {
            check_validity(&fields, now)?;
        } else if fields.version == Version::V1 {
            let problem =
                "it is of X.509 version 1; issue it again with a subjectAltName, or add it to sslrootcert";
            return Err(CertificateError::Other(OtherError(Arc::new(std::io::Error::other(problem)))).into());
        } else {
            let parsed = parsed.as_ref().map_err(Clone::clone)?;
            verify_server_cert_signed_by_trust_anchor(
                parsed,
                anchors,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name && !is_common_name(&fields, host) {
            verify_server_name(&parsed.or(Err(CertificateError::NotValidForName))?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// By the key alone, since rustls reads no certificate of version 1.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = fields_of(certificate)?.subject_public_key_info.to_der();
        let key = key.or(Err(CertificateError::BadEncoding))?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn fields_of(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, CertificateError> {
    Certificate::from_der(certificate).map(|it| it.tbs_certificate).or(Err(CertificateError::BadEncoding))
}

fn check_validity(fields: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// The common name counts only if there is no alternative name of the host's kind.
fn is_common_name(fields: &TbsCertificate, host: &ServerName<'_>) -> bool {
    let is_address = matches!(host, ServerName::IpAddress(_));
    let is_of_its_kind = |name: &GeneralName| match name {
        GeneralName::IpAddress(_) => is_address,
        GeneralName::DnsName(_) => !is_address,
        _ => false,
    };
    let Ok(alternatives) = fields.get::<SubjectAltName>() else { return false };
    if alternatives.is_some_and(|(_, names)| names.0.iter().any(is_of_its_kind)) {
        return false;
    }
    let mut attributes = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let Some(name) = attributes.find(|attribute| attribute.oid == COMMON_NAME) else { return false };
    let host = host.to_str();
    match (name.value.value().strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) if !is_address => domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => name.value.value().eq_ignore_ascii_case(host.as_bytes()),
    }
}
