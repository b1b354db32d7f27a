//! Adds certificates to the trust stores of the JDKs that a disk has. Java reads no bundle, and `keytool` is
//! too slow for a boot.
//!
//! A store is JKS up to Java 17, and PKCS #12 without a password from 18 on. Both are only appended to.
//! One that its owner has given a password of their own is left alone.

use std::path::{Path, PathBuf};

use memchr::memmem;
use sha1::{Digest, Sha1};
use x509_cert::der::asn1::{BmpString, ObjectIdentifier, OctetString, SetOfVec};
use x509_cert::der::{self, Any, Decode, Encode, Tag, TagNumber};

use super::{list, store};
use crate::root::GuestRoot;

/// Debian's and Alpine's, and Red Hat's. Their JDKs link to these, so they go first.
const SYSTEM_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"];
/// A JDK is looked for in these, under a path that has one of `JDK_WORDS` in it.
const JDK_PARENTS: [&str; 5] = ["/usr/lib/jvm", "/usr/java", "/usr/local", "/opt", "/opt/java"];
const JDK_WORDS: [&str; 5] = ["java", "jdk", "jre", "jvm", "graal"];
const STORES_IN_A_JDK: [&str; 2] = ["lib/security/cacerts", "jre/lib/security/cacerts"];

/// The magic number and version 2.
const JKS_HEADER: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
/// What the checksum starts from: every JDK's default password in UTF-16, and the format's fixed salt.
const JKS_KEY: &[u8] = b"\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";
const JKS_TRUSTED_CERTIFICATE: u32 = 2;
const SHA1_BYTES: usize = 20;

const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
const CERTIFICATE_BAG: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.3");
const X509_CERTIFICATE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.22.1");
const FRIENDLY_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.20");
/// Java ignores a certificate without this attribute.
const TRUSTED_USAGE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113894.746875.1.1");
const ANY_USAGE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.37.0");
const EXPLICIT: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber::N0 };

/// Takes the certificates as DER.
pub fn trust(root: &GuestRoot, certificates: &[Vec<u8>]) {
    let jdks = JDK_PARENTS.iter().flat_map(|parent| list(root, Path::new(parent))).filter(|path| {
        let path = path.to_string_lossy();
        JDK_WORDS.iter().any(|word| path.contains(word))
    });
    let own_stores = jdks.flat_map(|jdk| STORES_IN_A_JDK.map(|store| jdk.join(store)));
    for path in SYSTEM_STORES.map(PathBuf::from).into_iter().chain(own_stores) {
        let Ok(old) = root.read(&path) else { continue };
        let missing = certificates.iter().filter(|certificate| memmem::find(&old, certificate).is_none());
        let new = missing.fold(None, |new: Option<Vec<u8>>, certificate| {
            append(new.as_deref().unwrap_or(&old), certificate).or(new)
        });
        if let Some((path, new)) = path.to_str().zip(new) {
            store(root, path, &[&new]);
        }
    }
}

fn append(store: &[u8], certificate: &[u8]) -> Option<Vec<u8>> {
    let alias = format!("forkyard-{}", hex::encode(&sha1(certificate)[..8]));
    if store.starts_with(JKS_HEADER) {
        append_to_jks(store, &alias, certificate)
    } else {
        append_to_pkcs12(store, &alias, certificate).ok()
    }
}

fn append_to_jks(store: &[u8], alias: &str, certificate: &[u8]) -> Option<Vec<u8>> {
    let checksum = |body: &[u8]| sha1(&[JKS_KEY, body].concat());
    let (body, found) = store.split_last_chunk::<SHA1_BYTES>()?;
    let (count, entries) = body.strip_prefix(JKS_HEADER)?.split_first_chunk()?;
    if checksum(body) != *found {
        return None;
    }
    let text = |text: &str| Some([&u16::try_from(text.len()).ok()?.to_be_bytes(), text.as_bytes()].concat());
    let created_at = 0_u64;
    let body = [
        JKS_HEADER,
        &u32::from_be_bytes(*count).checked_add(1)?.to_be_bytes(),
        entries,
        &JKS_TRUSTED_CERTIFICATE.to_be_bytes(),
        &text(alias)?,
        &created_at.to_be_bytes(),
        &text("X.509")?,
        &u32::try_from(certificate.len()).ok()?.to_be_bytes(),
        certificate,
    ]
    .concat();
    Some([body.as_slice(), &checksum(&body)].concat())
}

/// RFC 7292 has the structure. A store with a password has a third field, and so does not decode.
fn append_to_pkcs12(store: &[u8], alias: &str, certificate: &[u8]) -> der::Result<Vec<u8>> {
    let [version, content] = <[Any; 2]>::from_der(store)?;
    let [_, wrapped] = <[Any; 2]>::from_der(&content.to_der()?)?;
    let safes = Any::from_der(OctetString::from_der(wrapped.value())?.as_bytes())?;

    let attributes = vec![
        attribute(FRIENDLY_NAME, Any::encode_from(&BmpString::from_utf8(alias)?)?)?,
        attribute(TRUSTED_USAGE, ANY_USAGE.into())?,
    ];
    let bag = sequence(&[
        CERTIFICATE_BAG.into(),
        Any::new(EXPLICIT, typed_bytes(X509_CERTIFICATE, certificate)?.to_der()?)?,
        Any::encode_from(&SetOfVec::try_from(attributes)?)?,
    ])?;
    let safe = typed_bytes(DATA, &sequence(&[bag])?.to_der()?)?;
    let safes = Any::new(Tag::Sequence, [safes.value(), &safe.to_der()?].concat())?;
    sequence(&[version, typed_bytes(DATA, &safes.to_der()?)?])?.to_der()
}

fn typed_bytes(kind: ObjectIdentifier, bytes: &[u8]) -> der::Result<Any> {
    sequence(&[kind.into(), Any::new(EXPLICIT, OctetString::new(bytes)?.to_der()?)?])
}

fn attribute(kind: ObjectIdentifier, value: Any) -> der::Result<Any> {
    sequence(&[kind.into(), Any::new(Tag::Set, value.to_der()?)?])
}

fn sequence(fields: &[Any]) -> der::Result<Any> {
    Any::encode_from(&fields.to_vec())
}

fn sha1(bytes: &[u8]) -> [u8; SHA1_BYTES] {
    Sha1::digest(bytes).into()
}
