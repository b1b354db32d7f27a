//! Links certificates into `/etc/ssl/certs` as `update-ca-certificates` would, which is too slow for a boot.
//!
//! OpenSSL finds one there by the hash of its subject, and a JDK that is installed later takes the `.pem` files.

use std::path::Path;

use sha1::{Digest, Sha1};
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::asn1::{BmpString, SetOfVec};
use x509_cert::der::{self, Any, Decode, Encode, Tag, Tagged};

use crate::root::GuestRoot;

const DIRECTORY: &str = "/etc/ssl/certs";
/// Only the images that have this keep such a directory.
const CONFIGURATION: &str = "/etc/ca-certificates.conf";
/// How many certificates may share a hash.
const MAX_COLLISIONS: usize = 16;

/// Takes the path of each certificate's file, with its DER.
pub fn link<'a>(root: &GuestRoot, certificates: impl Iterator<Item = (&'a Path, &'a Vec<u8>)>) {
    if root.file(Path::new(CONFIGURATION)).is_ok() {
        for (file, certificate) in certificates {
            link_one(root, file, certificate);
        }
    }
}

fn link_one(root: &GuestRoot, file: &Path, certificate: &[u8]) -> Option<()> {
    let directory = Path::new(DIRECTORY);
    let text = root.read(file).ok()?;
    let is_linked = |link: &Path| root.read(link).is_ok_and(|found| found == text);
    let symlink = |target: &Path, link: &Path| {
        root.replace(link, |parent, name| Ok(rustix::fs::symlinkat(target, parent, name)?)).ok()
    };

    let name = Path::new(file.file_name()?).with_extension("pem");
    if !is_linked(&directory.join(&name)) {
        symlink(file, &directory.join(&name))?;
    }
    let hash = subject_hash(certificate).ok()?;
    for link in (0..MAX_COLLISIONS).map(|number| directory.join(format!("{hash:08x}.{number}"))) {
        if is_linked(&link) {
            break;
        } else if root.file(&link).is_err() {
            return symlink(&name, &link);
        }
    }
    Some(())
}

/// What `openssl x509 -subject_hash` prints.
fn subject_hash(certificate: &[u8]) -> der::Result<u32> {
    let mut encoded = Vec::new();
    for part in Certificate::from_der(certificate)?.tbs_certificate.subject.0 {
        let attributes = part.0.into_vec().into_iter().map(canonical).collect::<der::Result<Vec<_>>>()?;
        encoded.extend(SetOfVec::try_from(attributes)?.to_der()?);
    }
    let hash = Sha1::digest(encoded);
    Ok(u32::from_le_bytes(std::array::from_fn(|index| hash[index])))
}

/// Text is compared as UTF-8, whatever its ASCII letters' case and its spacing.
fn canonical(attribute: AttributeTypeAndValue) -> der::Result<AttributeTypeAndValue> {
    let bytes = attribute.value.value();
    let text = match attribute.value.tag() {
        Tag::Utf8String => String::from_utf8_lossy(bytes).into_owned(),
        Tag::PrintableString | Tag::Ia5String | Tag::VisibleString | Tag::TeletexString => {
            bytes.iter().copied().map(char::from).collect()
        }
        Tag::BmpString => BmpString::from_ucs2(bytes)?.to_string(),
        _ => return Ok(attribute),
    };
    let text = text.split_ascii_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
    Ok(AttributeTypeAndValue { value: Any::new(Tag::Utf8String, text.into_bytes())?, ..attribute })
}
