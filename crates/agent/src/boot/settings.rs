//! Writes the guest's name, resolver and trusted certificates, touching only what differs.

use std::io::{ErrorKind, Write};
use std::path::Path;

use forkyard_protocol::{GATEWAY_ADDRESS, HOSTNAME};

use crate::root::Root;

const HOSTS: [(&str, &str); 3] = [("127.0.0.1", "localhost"), ("::1", "localhost"), ("127.0.1.1", HOSTNAME)];
const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Where Red Hat's and SUSE's images have theirs.
const OTHER_BUNDLES: [&str; 2] = ["/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];
/// Where `update-ca-certificates` looks when it makes the bundle anew.
const CERTIFICATES: &str = "/usr/local/share/ca-certificates";
/// The last two are where Vercel puts its proxy's authority. The default image links them to the first,
/// which spares a first boot the making of eight directories.
const GATEWAY_CERTIFICATE: [&str; 3] = [
    "/etc/ssl/gateway-ca.pem",
    "/usr/local/share/ca-certificates/vercel-proxy-ca.crt",
    "/etc/pki/ca-trust/source/anchors/vercel-proxy-ca.pem",
];

pub fn write(root: &Root, certificates: &[String], gateway: Option<&str>) {
    update(root, "/etc/resolv.conf", |_| format!("nameserver {GATEWAY_ADDRESS}\n").into());
    update(root, "/etc/hostname", |_| format!("{HOSTNAME}\n").into());
    update(root, "/etc/hosts", |hosts| {
        let text = String::from_utf8_lossy(hosts);
        let missing = HOSTS.into_iter().filter(|(address, name)| !has_host(&text, address, name));
        append_lines(hosts, missing.map(|(address, name)| format!("{address}\t{name}")))
    });

    let install =
        |path: &str, certificate: &str| update(root, path, |_| format!("{}\n", certificate.trim()).into());
    for (certificate, number) in certificates.iter().zip(1..) {
        install(&format!("{CERTIFICATES}/forkyard-{number}.crt"), certificate);
    }
    if let Some(certificate) = gateway {
        for path in GATEWAY_CERTIFICATE {
            install(path, certificate);
        }
    }
    let certificates = certificates.iter().map(String::as_str).chain(gateway).map(str::trim);
    if certificates.clone().next().is_some() {
        update(root, BUNDLE, |bundle| {
            // Programs are told to trust this file alone, so a new one must have what the image trusts.
            let mut others = OTHER_BUNDLES.iter().filter(|_| bundle.is_empty());
            let other = others.find_map(|path| root.read(Path::new(path)).ok());
            let bundle = other.as_deref().unwrap_or(bundle);
            let text = String::from_utf8_lossy(bundle);
            append_lines(bundle, certificates.filter(|certificate| !text.contains(certificate)))
        });
    }
}

/// Replaces a file if `edit` changes it. Anything but a regular file counts as empty.
fn update(root: &Root, path: &str, edit: impl FnOnce(&[u8]) -> Vec<u8>) {
    let path = Path::new(path);
    let old = match root.read(path) {
        // It is the owner's own work, and cannot be carried over.
        Err(error) if error.kind() == ErrorKind::FileTooLarge => return,
        result => result.unwrap_or_default(),
    };
    let new = edit(&old);
    if new != old {
        // A sandbox with a stale setting is of more use than one that does not start.
        let _ = root.replace_file(path, |file| file.write_all(&new));
    }
}

fn has_host(hosts: &str, address: &str, name: &str) -> bool {
    hosts.lines().any(|line| {
        let mut words = line.split_once('#').map_or(line, |(entry, _)| entry).split_whitespace();
        words.next() == Some(address) && words.any(|word| word == name)
    })
}

fn append_lines(text: &[u8], lines: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut text = text.to_vec();
    for line in lines {
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        text.extend_from_slice(line.as_ref());
        text.push(b'\n');
    }
    text
}
