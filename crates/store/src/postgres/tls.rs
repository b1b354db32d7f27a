//! libpq's TLS parameters. With no `sslmode` it is `verify-full`, where libpq would check nothing.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_postgres::config::SslMode;

use super::verifier::Verifier;

pub(super) const PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

/// Gives the ways to connect, in the order in which they are tried. `tls` comes with the host's roots.
pub(super) fn configure(
    parameters: &HashMap<String, String>,
    tls: &mut ClientConfig,
) -> io::Result<&'static [SslMode]> {
    let [asked, roots, certificate, key] =
        PARAMETERS.map(|name| parameters.get(name).map(String::as_str).filter(|value| !value.is_empty()));
    let mode = asked.unwrap_or("verify-full");
    let attempts: &[SslMode] = match mode {
        "disable" => return Ok(&[SslMode::Disable]),
        "allow" => &[SslMode::Disable, SslMode::Require],
        "prefer" => &[SslMode::Prefer, SslMode::Disable],
        "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
        _ => {
            return Err(invalid(
                "sslmode is one of disable, allow, prefer, require, verify-ca and verify-full",
            ));
        }
    };
    let checks_name = mode == "verify-full";
    let file = match roots {
        Some("system") if checks_name => None,
        Some("system") => return Err(invalid("sslrootcert=system needs sslmode=verify-full")),
        Some(file) => Some(PathBuf::from(file)),
        None => asked.and_then(|_| default_root_file()),
    };
    let provider = Arc::clone(tls.crypto_provider());
    let algorithms = provider.signature_verification_algorithms;
    match file {
        Some(file) => {
            let verifier = Verifier::new(read_certificates("sslrootcert", &file)?, checks_name, algorithms);
            tls.dangerous().set_certificate_verifier(Arc::new(verifier));
        }
        None if checks_name => {}
        // Anyone can get a certificate from a public CA, so the host's roots would prove nothing.
        None if mode == "verify-ca" => return Err(invalid("sslmode=verify-ca needs sslrootcert=FILE")),
        None => {
            tracing::warn!("sslmode={mode} does not check who PostgreSQL is; use sslmode=verify-full");
            tls.dangerous().set_certificate_verifier(Arc::new(Verifier::accepting_any(algorithms)));
        }
    }
    match (certificate, key) {
        (Some(certificate), Some(key)) => {
            let chain = read_certificates("sslcert", certificate.as_ref())?;
            let key = PrivateKeyDer::from_pem_file(key)
                .map_err(|cause| invalid(format!("could not read sslkey {key}: {cause}")))?;
            let key = provider.key_provider.load_private_key(key).map_err(invalid)?;
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        }
        (None, None) => {}
        _ => return Err(invalid("sslcert and sslkey go together")),
    }
    // PostgreSQL 17 asks for this with `sslnegotiation=direct`.
    tls.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(attempts)
}

fn default_root_file() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".postgresql/root.crt")).filter(|file| file.exists())
}

fn read_certificates(parameter: &str, file: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let file_name = file.display();
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(none) if none.is_empty() => {
            Err(invalid(format!("{parameter} {file_name} holds no PEM certificate")))
        }
        Ok(certificates) => Ok(certificates),
        Err(cause) => Err(invalid(format!("could not read {parameter} {file_name}: {cause}"))),
    }
}

fn invalid(problem: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem)
}
