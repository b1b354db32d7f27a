//! The server's settings for what leaves its sandboxes.

use std::fs;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::{Args, value_parser};
use forkyard_cli::parse::size;
use forkyard_gateway::{Bypass, Caps, GatewayConfig};
use ipnet::IpNet;
use url::Url;

#[derive(Debug, Args)]
#[command(next_help_heading = "Egress")]
pub struct EgressSettings {
    /// Open a range that is denied by default, such as a private one. Can be repeated
    #[arg(long, env = "FORKYARD_EGRESS_ALLOW", value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    egress_allow: Vec<IpNet>,
    /// A PEM file of certificates for sandboxes and the gateway to trust. Can be repeated
    #[arg(long, env = "FORKYARD_EXTRA_CA", value_name = "FILE", value_delimiter = ',')]
    extra_ca: Vec<PathBuf>,
    /// An HTTP proxy for all that leaves: http://[USER:PASSWORD@]HOST:PORT
    #[arg(long, env = "FORKYARD_UPSTREAM_PROXY", value_name = "URL", hide_env_values = true)]
    upstream_proxy: Option<String>,
    /// A domain or subnet that is reached without the proxy. Can be repeated
    #[arg(long, env = "FORKYARD_NO_PROXY", value_name = "DOMAIN|CIDR", value_delimiter = ',')]
    no_proxy: Vec<Bypass>,
    /// The most connections that a sandbox may have open
    #[arg(long, env = "FORKYARD_MAX_CONNECTIONS", value_name = "N", default_value = "2048", value_parser = value_parser!(u16).range(2..))]
    max_connections: u16,
    /// The most names that a sandbox may look up in a second
    #[arg(long, env = "FORKYARD_MAX_LOOKUPS", value_name = "N", default_value = "500")]
    max_lookups: NonZeroU64,
    /// The most that a sandbox may send, and receive, in a second [default: no limit]
    #[arg(long, env = "FORKYARD_BANDWIDTH", value_name = "SIZE", value_parser = size(16 << 10))]
    bandwidth: Option<u64>,
    /// The issuer that the tokens of forwarded requests name [default: the API's URL]
    #[arg(long, env = "FORKYARD_ISSUER", value_name = "URL")]
    issuer: Option<Url>,
}

impl EgressSettings {
    pub fn gateway(&self) -> anyhow::Result<GatewayConfig> {
        let mut extra_certificates = Vec::new();
        for file in &self.extra_ca {
            extra_certificates
                .extend(certificates(file).with_context(|| format!("--extra-ca {}", file.display()))?);
        }
        // Parsed here, since clap's message would repeat its password.
        let proxy = self.upstream_proxy.as_deref().map(str::parse).transpose();
        Ok(GatewayConfig {
            egress_allow: self.egress_allow.clone(),
            extra_certificates,
            proxy: proxy.map_err(|problem| anyhow!("--upstream-proxy: {problem}"))?,
            no_proxy: self.no_proxy.clone(),
            caps: Caps {
                connections: self.max_connections.into(),
                lookups_per_second: self.max_lookups,
                bytes_per_second: self.bandwidth.and_then(NonZeroU64::new),
            },
        })
    }

    pub fn issuer(&self, api_url: &str) -> String {
        self.issuer.as_ref().map_or(api_url, Url::as_str).trim_end_matches('/').to_owned()
    }
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    text.trim().parse().or(Err("write an address and a prefix length, such as 10.1.0.0/16"))
}

/// Takes the certificates alone, so that a private key in the same file never reaches a sandbox.
pub fn certificates(file: &Path) -> anyhow::Result<Vec<String>> {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let blocks = pem::parse_many(fs::read(file)?)?;
    let found: Vec<_> = blocks
        .iter()
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(|block| pem::encode_config(block, unix))
        .collect();
    ensure!(!found.is_empty(), "the file holds no PEM certificate");
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_key_beside_a_certificate_is_left_out() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let block = |tag| format!("-----BEGIN {tag}-----\r\nAAAA\r\n-----END {tag}-----\r\n");
        fs::write(&file, block("PRIVATE KEY") + &block("CERTIFICATE")).unwrap();
        assert_eq!(certificates(file.path()).unwrap(), [block("CERTIFICATE").replace('\r', "")]);
    }
}
