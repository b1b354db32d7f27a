//! Writes the guest's name, resolver and trusted certificates, touching only what differs.

use std::ffi::OsStr;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use forkyard_protocol::{GATEWAY_ADDRESS, HOSTNAME};
use memchr::memmem;
use rustix::fs::{Advice, Dir};

use crate::root::Root;

const HOSTS: [(&str, &str); 3] = [("127.0.0.1", "localhost"), ("::1", "localhost"), ("127.0.1.1", HOSTNAME)];
const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Where Red Hat's and SUSE's images have theirs.
const OTHER_BUNDLES: [&str; 2] = ["/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];
/// These bound what is read of the bundle's directory. Debian's has some 450 entries, of up to 3 KiB.
const MAX_ENTRIES: usize = 1024;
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

pub fn write(root: &Root, certificates: &[String], gateway: Option<&str>) {
    update(root, "/etc/resolv.conf", |_| format!("nameserver {GATEWAY_ADDRESS}\n").into());
    update(root, "/etc/hostname", |_| format!("{HOSTNAME}\n").into());
    update(root, "/etc/hosts", |hosts| {
        let text = String::from_utf8_lossy(hosts);
        let missing = HOSTS.into_iter().filter(|(address, name)| !has_host(&text, address, name));
        [hosts, &lines_to_append(hosts, missing.map(|(address, name)| format!("{address}\t{name}")))].concat()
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
    trust(root, certificates.iter().map(String::as_str).chain(gateway).map(str::trim));
}

/// The bundle is the largest file that a boot writes, so it is not copied on the way.
fn trust<'a>(root: &Root, certificates: impl Iterator<Item = &'a str> + Clone) {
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
fn gather(root: &Root) -> Option<Vec<u8>> {
    let directory = Path::new(BUNDLE).parent()?;
    let entries = Dir::new(root.directory(directory).ok()?).ok()?.map_while(Result::ok).take(MAX_ENTRIES);
    let paths = entries.map(|entry| directory.join(OsStr::from_bytes(entry.file_name().to_bytes())));
    let certificates = paths.filter(|path| path.extension().is_some_and(|extension| extension == "pem"));
    let texts = certificates
        .filter_map(|path| root.read(&path).ok())
        .filter(|text| text.len() <= MAX_CERTIFICATE_BYTES);
    Some(lines_to_append(&[], texts.map(|text| text.trim_ascii_end().to_vec())))
}

/// Replaces a file if `edit` changes it.
fn update(root: &Root, path: &str, edit: impl FnOnce(&[u8]) -> Vec<u8>) {
    let Some(old) = current(root, path) else { return };
    let new = edit(&old);
    if new != old {
        store(root, path, &[&new]);
    }
}

/// Anything but a regular file counts as empty. A huge one is its owner's own work, and is left alone.
fn current(root: &Root, path: &str) -> Option<Vec<u8>> {
    match root.read(Path::new(path)) {
        Err(error) if error.kind() == ErrorKind::FileTooLarge => None,
        result => Some(result.unwrap_or_default()),
    }
}

/// A sandbox with a stale setting is of more use than one that does not start, so this cannot fail.
fn store(root: &Root, path: &str, parts: &[&[u8]]) {
    let _ = root.replace_file(Path::new(path), |file| {
        parts.iter().try_for_each(|part| file.write_all(part))?;
        // This starts writing it out, so that the disk does not get its name half a minute before its bytes.
        let _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
        Ok(())
    });
}

fn has_host(hosts: &str, address: &str, name: &str) -> bool {
    hosts.lines().any(|line| {
        let mut words = line.split_once('#').map_or(line, |(entry, _)| entry).split_whitespace();
        words.next() == Some(address) && words.any(|word| word == name)
    })
}

/// What adds `lines` to the end of `text`.
fn lines_to_append(text: &[u8], lines: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut added: Vec<u8> = lines.flat_map(|line| [line.as_ref(), b"\n"].concat()).collect();
    if !added.is_empty() && text.last().is_some_and(|last| *last != b'\n') {
        added.insert(0, b'\n');
    }
    added
}
