//! Makes the guest trust the gateway's authority and the operator's, in every store that programs read.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use memchr::memmem;
use rustix::fs::Advice;

use super::{current, hashed_directory, java, lines_to_append, list, store, update};
use crate::root::GuestRoot;

const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Where Red Hat's and SUSE's images have theirs.
const OTHER_BUNDLES: [&str; 2] = ["/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];
/// Debian's have up to 3 KiB.
const MAX_CERTIFICATE_BYTES: usize = 8 * 1024;
/// Enough for the gateway's certificate and a few of the operator's.
const TAIL_BYTES: u64 = 8 * 1024;
/// Where `update-ca-certificates` looks when it makes the bundle anew.
const CERTIFICATES: &str = "/usr/local/share/ca-certificates";
/// The last two are where Vercel puts its proxy's authority. The default image links them to the first,
/// which spares a first boot the making of eight directories.
const GATEWAY_CERTIFICATE: [&str; 3] = [
    "/etc/ssl/gateway-ca.pem",
    "/usr/local/share/ca-certificates/vercel-proxy-ca.crt",
    "/etc/pki/ca-trust/source/anchors/vercel-proxy-ca.pem",
];

/// Says whether the bundle was written anew.
pub fn install(root: &GuestRoot, certificates: &[String], gateway: Option<&str>) -> bool {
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
    let has_new_bundle = add_to_bundle(root, files.iter().map(|(_, certificate)| *certificate));

    let (paths, decoded): (Vec<&Path>, Vec<Vec<u8>>) = files
        .iter()
        .filter_map(|(path, text)| Some((Path::new(path), pem::parse(text).ok()?.into_contents())))
        .unzip();
    hashed_directory::link(root, paths.into_iter().zip(&decoded));
    java::trust(root, &decoded);
    has_new_bundle
}

/// Frees the memory of a bundle that has been written out. Unlike the image's, no other sandbox shares it.
pub fn uncache_bundle(root: &GuestRoot) {
    if let Ok(bundle) = root.file(Path::new(BUNDLE)) {
        let _ = rustix::fs::fadvise(bundle, 0, None, Advice::DontNeed);
    }
}

fn read_tail(root: &GuestRoot) -> io::Result<Vec<u8>> {
    let (mut bundle, mut tail) = (root.file(Path::new(BUNDLE))?, Vec::new());
    bundle.seek(SeekFrom::Start(bundle.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    bundle.take(TAIL_BYTES).read_to_end(&mut tail).map(|_| tail)
}

/// The bundle is the largest file that a boot writes, so it is not copied on the way.
fn add_to_bundle<'a>(root: &GuestRoot, certificates: impl Iterator<Item = &'a str> + Clone) -> bool {
    // An earlier boot put them at its end, which spares a resume or a fork the reading of the rest.
    let tail = read_tail(root).unwrap_or_default();
    if certificates.clone().all(|certificate| memmem::find(&tail, certificate.as_bytes()).is_some()) {
        return false;
    }
    let Some(own) = current(root, BUNDLE) else { return false };
    // Programs are told to trust this file alone, so a new one must have what the image trusts.
    let other =
        OTHER_BUNDLES.iter().filter(|_| own.is_empty()).find_map(|path| root.read(Path::new(path)).ok());
    let other = other.or_else(|| own.is_empty().then(|| gather(root)).flatten());
    let bundle = other.as_deref().unwrap_or(&own);
    let missing = certificates.filter(|certificate| memmem::find(bundle, certificate.as_bytes()).is_none());
    let added = lines_to_append(bundle, missing);
    let is_changed = other.is_some() || !added.is_empty();
    if is_changed {
        store(root, BUNDLE, &[bundle, &added]);
    }
    is_changed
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
