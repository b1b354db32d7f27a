//! The settings for the ways in: TLS, the API's public address, and where previews are.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::Args;
use forkyard_wire::PreviewOrigin;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use url::Url;

#[derive(Debug, Args)]
pub struct IngressSettings {
    /// A PEM file with a certificate and its chain, to serve HTTPS
    #[arg(long, env = "FORKYARD_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key
    #[arg(long, env = "FORKYARD_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Where clients reach the API, if a proxy stands in front of it
    #[arg(long, env = "FORKYARD_PUBLIC_URL", value_name = "URL", value_parser = public_url)]
    public_url: Option<Url>,
    /// Previews are subdomains of this. Behind a proxy, give the scheme too: https://preview.example.com
    #[arg(long, env = "FORKYARD_PREVIEW_DOMAIN", value_name = "DOMAIN", default_value = "localhost", value_parser = preview_domain)]
    preview_domain: PreviewDomain,
    /// A second address, that serves previews and no API. By default they share the API's
    #[arg(long, env = "FORKYARD_PREVIEW_LISTEN", value_name = "ADDR")]
    pub preview_listen: Option<SocketAddr>,
    /// A wildcard certificate for --preview-listen. By default it has the API's
    #[arg(long, env = "FORKYARD_PREVIEW_TLS_CERT", value_name = "FILE")]
    preview_tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "FORKYARD_PREVIEW_TLS_KEY", value_name = "FILE")]
    preview_tls_key: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum PreviewDomain {
    /// The scheme and the port are the listener's.
    Name(String),
    Origin(PreviewOrigin),
}

/// What each listener serves TLS with.
pub struct IngressTls {
    pub api: Option<Arc<ServerConfig>>,
    pub previews: Option<Arc<ServerConfig>>,
}

impl IngressSettings {
    /// Clap's own `requires` would not see a value that came from the settings file.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(self.tls_cert.is_some() == self.tls_key.is_some(), "give both --tls-cert and --tls-key");
        ensure!(
            self.preview_tls_cert.is_some() == self.preview_tls_key.is_some(),
            "give both --preview-tls-cert and --preview-tls-key"
        );
        ensure!(
            self.preview_tls_cert.is_none() || self.preview_listen.is_some(),
            "--preview-tls-cert needs --preview-listen; on one address, one certificate must have both names"
        );
        Ok(())
    }

    /// The API's own address.
    pub fn url(&self, listening: SocketAddr) -> String {
        format!("{}://{listening}", if self.tls_cert.is_some() { "https" } else { "http" })
    }

    pub fn public_url(&self) -> Option<&str> {
        self.public_url.as_ref().map(|url| url.as_str().trim_end_matches('/'))
    }

    /// `port` is that of the listener which is meant for previews.
    pub fn preview_origin(&self, port: u16) -> PreviewOrigin {
        let secure = self.tls_cert.is_some() || self.preview_tls_cert.is_some();
        match &self.preview_domain {
            PreviewDomain::Name(domain) => PreviewOrigin { secure, domain: domain.clone(), port },
            PreviewDomain::Origin(origin) => origin.clone(),
        }
    }

    pub fn read_tls(&self) -> anyhow::Result<IngressTls> {
        let read = |flag: &str, certificate: &Option<PathBuf>, key: &Option<PathBuf>| {
            let files = certificate.as_deref().zip(key.as_deref());
            files.map(|(certificate, key)| tls(flag, certificate, key)).transpose()
        };
        let api = read("--tls", &self.tls_cert, &self.tls_key)?;
        let previews = read("--preview-tls", &self.preview_tls_cert, &self.preview_tls_key)?.or(api.clone());
        Ok(IngressTls { api, previews })
    }
}

fn tls(flag: &str, certificate: &Path, key: &Path) -> anyhow::Result<Arc<ServerConfig>> {
    let certificate_flag = format!("{flag}-cert {}", certificate.display());
    let key_flag = format!("{flag}-key {}", key.display());
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.with_context(|| format!("could not read {certificate_flag}"))?;
    ensure!(!chain.is_empty(), "{certificate_flag} holds no PEM certificate");
    // The parser's own message could quote a line of the key.
    let pem = std::fs::read(key).with_context(|| format!("could not read {key_flag}"))?;
    let Ok(key) = PrivateKeyDer::from_pem_slice(&pem) else {
        bail!("{key_flag} holds no PEM private key without a password");
    };
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    let mut config = config.with_context(|| format!("could not use {certificate_flag} with {key_flag}"))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// An HTTP or HTTPS URL with nothing after its path, and no user.
fn web_url(text: &str) -> Option<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    (url.as_str() == url.origin().ascii_serialization() + url.path()).then_some(url)
}

fn public_url(text: &str) -> Result<Url, &'static str> {
    web_url(text).ok_or("write a URL such as https://forkyard.example.com")
}

fn preview_domain(text: &str) -> Result<PreviewDomain, &'static str> {
    const ADVICE: &str = "write a domain such as preview.example.com, or with a port a whole URL";
    let text = text.trim().replacen("*.", "", 1);
    let has_scheme = text.contains("://");
    let url = web_url(&if has_scheme { text.clone() } else { format!("http://{text}") });
    let url = url.filter(|url| url.path() == "/" && (has_scheme || !text.contains(':'))).ok_or(ADVICE)?;
    let domain = url.domain().ok_or(ADVICE)?.trim_matches('.').to_owned();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    match (domain.split('.').all(is_label), url.port_or_known_default().filter(|_| has_scheme)) {
        (false, _) => Err(ADVICE),
        (true, None) => Ok(PreviewDomain::Name(domain)),
        (true, Some(port)) => {
            Ok(PreviewDomain::Origin(PreviewOrigin { secure: url.scheme() == "https", domain, port }))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_domain_is_read_as_people_type_it() {
        for text in ["p.example.com", " P.Example.COM.\n", "*.p.example.com", ".p.example.com/"] {
            assert_eq!(preview_domain(text), Ok(PreviewDomain::Name("p.example.com".to_owned())), "{text}");
        }
        let origin = PreviewOrigin { secure: true, domain: "p.example.com".to_owned(), port: 443 };
        assert_eq!(preview_domain("HTTPS://*.p.example.com/"), Ok(PreviewDomain::Origin(origin)));
    }

    #[test]
    fn what_can_have_no_subdomains_is_refused() {
        for text in ["", "192.0.2.1", "a..b", "a.b:80", "a.b/c", "ftp://a.b", "https://user@a.b", "a.*"] {
            assert!(preview_domain(text).is_err(), "{text}");
        }
    }
}
