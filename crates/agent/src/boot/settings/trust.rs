//! Makes the guest trust the gateway's authority and the operator's, in every store that programs read.

use std::path::Path;

use memchr::memmem;

use super::{current, hashed_directory, java, lines_to_append, list, store, update};
use crate::root::GuestRoot;

const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Where Red Hat's and SUSE's images have theirs.
const OTHER_BUNDLES: [&str; 2] = ["/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];
/// Debian's have up to 3 KiB.
const MAX_CERTIFICATE_BYTES: usize = 8 * 1024;
/// Where `update-ca-certificates` looks when it makes the bundle anew.
const CERTIFICATES: &str = "/usr/local/share/ca-certificates";
/// The last two are where Vercel puts its proxy's authority. The default image links them to the first,
/// which spares a first boot the making of eight directories.
const GATEWAY_CERTIFICATE: [&str; 3] = [
    "/etc/ssl/gateway-ca.pem",
    "/usr/local/share/ca-certificates/vercel-proxy-ca.crt",
    "/etc/pki/ca-trust/source/anchors/vercel-proxy-ca.pem",
];

pub fn install(root: &GuestRoot, certificates: &[String], gateway: Option<&str>) {
    let mut files: Vec<(String, &str)> = (certificates.iter().zip(1..))
        .map(|(certificate, number)| (format!("{CERTIFICATES}/forkyard-{number}.crt"), certificate.trim()))
        .collect();
    let write = |path: &str, certificate: &str| update(root, path, |_| format!("{certificate}\n").into());
    for (path, certificate) in &files {
        write(path, certificate);
    }
    if let Some(certificate) = gateway.map(str::trim) {
        for path in GATEWAY_CERTIFICATE {
            write(path, certificate);
        }
        files.push((GATEWAY_CERTIFICATE[1].to_owned(), certificate));
    }
    add_to_bundle(root, files.iter().map(|(_, certificate)| *certificate));

    let (paths, decoded): (Vec<&Path>, Vec<Vec<u8>>) = files
        .iter()
        .filter_map(|(path, text)| Some((Path::new(path), pem::parse(text).ok()?.into_contents())))
        .unzip();
    hashed_directory::link(root, paths.into_iter().zip(&decoded));
    java::trust(root, &decoded);
}

/// The bundle is the largest file that a boot writes, so it is not copied on the way.
fn add_to_bundle<'a>(root: &GuestRoot, certificates: impl Iterator<Item = &'a str> + Clone) {
    let Some(own) = current(root, BUNDLE).filter(|_| certificates.clone().next().is_some()) else { return };
    // Programs are told to trust this file alone, so a new one must have what the image trusts.
    let other =
        OTHER_BUNDLES.iter().filter(|_| own.is_empty()).find_map(|path| root.read(Path::new(path)).ok());
    let other = other.or_else(|| own.is_empty().then(|| gather(root)).flatten());
    let bundle = other.as_deref().unwrap_or(&own);
    let missing = certificates.filter(|certificate| memmem::find(bundle, certificate.as_bytes()).is_none());
    let added = lines_to_append(bundle, missing);
    if other.is_some() || !added.is_empty() {
        store(root, BUNDLE, &[bundle, &added]);
    }
}

/// What a bundle is made of. A power cut just after a boot can leave the bundle itself empty.
fn gather(root: &GuestRoot) -> Option<Vec<u8>> {
    let paths = list(root, Path::new(BUNDLE).parent()?);
    let certificates = paths.filter(|path| path.extension().is_some_and(|extension| extension == "pem"));
    let texts = certificates
        .filter_map(|path| root.read(&path).ok())
        .filter(|text| text.len() <= MAX_CERTIFICATE_BYTES);
    Some(lines_to_append(&[], texts.map(|text| text.trim_ascii_end().to_vec())))
}
