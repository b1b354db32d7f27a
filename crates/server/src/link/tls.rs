//! TLS 1.3 between nodes, with a certificate on both sides.
//!
//! The cluster's key gives every node the same CA, with which it signs a new key for itself at each start.
//! So there is nothing to hand out or renew, and whoever lacks the cluster's key gets past no handshake.

use std::sync::Arc;

use aws_lc_rs::signature::Ed25519KeyPair;
use forkyard_wire::NodeId;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

#[derive(Debug)]
pub struct LinkTls {
    pub(crate) server: Arc<ServerConfig>,
    pub(crate) client: Arc<ClientConfig>,
}

impl LinkTls {
    pub fn new(seed: &[u8; 32], node: &NodeId) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let signing_key = Ed25519KeyPair::from_seed_unchecked(seed)?.to_pkcs8v1()?;
        let signing_key = KeyPair::from_pkcs8_der_and_sign_algo(&signing_key.as_ref().into(), &PKCS_ED25519)?;
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "Forkyard cluster");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let authority = CertifiedIssuer::self_signed(authority, signing_key)?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;

        let key = KeyPair::generate()?;
        let chain = vec![CertificateParams::new([node.to_string()])?.signed_by(&key, &authority)?.into()];
        let key = PrivateKeyDer::from(PrivatePkcs8KeyDer::from(key.serialize_der()));
        let (roots, provider) = (Arc::new(roots), Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let only_nodes =
            WebPkiClientVerifier::builder_with_provider(Arc::clone(&roots), Arc::clone(&provider)).build()?;
        let server =
            ServerConfig::builder_with_provider(Arc::clone(&provider)).with_protocol_versions(&[&TLS13])?;
        let server =
            server.with_client_cert_verifier(only_nodes).with_single_cert(chain.clone(), key.clone_key())?;
        let client = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
        let client = client.with_root_certificates(roots).with_client_auth_cert(chain, key)?;
        Ok(Self { server: server.into(), client: client.into() })
    }
}

#[cfg(test)]
mod tests {
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    async fn both_accept(client: &LinkTls, server: &LinkTls, name: &NodeId) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let connect = TlsConnector::from(Arc::clone(&client.client))
            .connect(name.to_string().try_into().unwrap(), near);
        tokio::try_join!(connect, TlsAcceptor::from(Arc::clone(&server.server)).accept(far)).is_ok()
    }

    #[tokio::test]
    async fn a_link_needs_the_same_key_on_both_sides_and_the_node_that_was_meant() {
        let [first, second] = [NodeId::random(), NodeId::random()];
        let tls = |seed, node| LinkTls::new(&[seed; 32], node).unwrap();
        assert!(both_accept(&tls(1, &first), &tls(1, &second), &second).await);
        assert!(!both_accept(&tls(1, &first), &tls(1, &first), &second).await);
        assert!(!both_accept(&tls(2, &first), &tls(1, &second), &second).await);
    }
}
