//! Real JDKs read the stores in `tests/e2e/system-packages.online.test.mjs`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use memchr::memmem;
use tempfile::TempDir;

use super::*;

/// Its subject has capitals, spare spaces and two kinds of string.
const AUTHORITY: &str = "-----BEGIN CERTIFICATE-----
MIIBhzCCATmgAwIBAgIUWiciOyyNcxKoNcndoCeCH5yVwwIwBQYDK2VwMDkxCzAJ
BgNVBAYTAkRFMRgwFgYDVQQKDA8gIMOcbsOvICAgQ29ycCAxEDAOBgNVBAMMB1Rl
c3QgQ0EwHhcNMjcwMTAxMDkwMTIzWhcNMjcwMTAyMDkwMTIzWjA5MQswCQYDVQQG
EwJERTEYMBYGA1UECgwPICDDnG7DryAgIENvcnAgMRAwDgYDVQQDDAdUZXN0IENB
MCowBQYDK2VwAyEA9opkr4hTOo5/pMKRl43yYCMfogfy/n2Nizj19RHqQLqjUzBR
MB0GA1UdDgQWBBQwDbEn6Tbg0MFZXvI11vbTwaLyDDAfBgNVHSMEGDAWgBQwDbEn
6Tbg0MFZXvI11vbTwaLyDDAPBgNVHRMBAf8EBTADAQH/MAUGAytlcANBADWl2AsR
3zAK7hvKB7Sc4mB04DvBum7aUQpsJn1DK7JS4DhgC/844Sv7nmi3dyhLYr3lnP6s
NDDIXvbwnGgB3gM=
-----END CERTIFICATE-----
";
/// From `openssl x509 -subject_hash`.
const HASH: &str = "34574680";
const EMPTY_JKS: &str = "feedfeed0000000200000000e2686e45fb43dfa4d992dd41ceb6b21c6330d792";
const EMPTY_PKCS12: &str = "3016020103301106092a864886f70d010701a00404023000";

fn disk(files: &[(&str, &[u8])]) -> TempDir {
    let disk = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = disk.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    disk
}

fn boot(disk: &TempDir, gateway: &str) -> GuestRoot {
    let root = GuestRoot::at(disk.path()).unwrap();
    write(&root, &[], Some(gateway));
    root
}

#[test]
fn a_certificate_takes_the_first_free_name_of_its_hash_once() {
    let slot = |number| format!("etc/ssl/certs/{HASH}.{number}");
    let disk = disk(&[("etc/ca-certificates.conf", b""), (&slot(0), b"THEIRS")]);
    boot(&disk, AUTHORITY);
    let root = boot(&disk, AUTHORITY);
    let read = |name: &str| root.read(Path::new(name)).ok();
    assert_eq!(read("etc/ssl/certs/vercel-proxy-ca.pem"), Some(AUTHORITY.into()));
    assert_eq!(
        [0, 1, 2].map(|number| read(&slot(number))),
        [Some("THEIRS".into()), Some(AUTHORITY.into()), None]
    );
}

#[test]
fn javas_stores_get_a_certificate_once_and_links_to_them_stay() {
    let stores = ["etc/ssl/certs/java/cacerts", "opt/java/openjdk/lib/security/cacerts"];
    let [jks, pkcs12] = [EMPTY_JKS, EMPTY_PKCS12].map(|store| hex::decode(store).unwrap());
    let disk = disk(&[(stores[0], &jks), (stores[1], &pkcs12), ("usr/lib/jvm/21/lib/security/other", b"")]);
    let link = disk.path().join("usr/lib/jvm/21/lib/security/cacerts");
    symlink(Path::new("/").join(stores[0]), &link).unwrap();
    let inodes = || stores.map(|store| disk.path().join(store).metadata().unwrap().ino());

    boot(&disk, AUTHORITY);
    let certificate = pem::parse(AUTHORITY).unwrap().into_contents();
    for store in stores {
        assert_eq!(memmem::find_iter(&fs::read(disk.path().join(store)).unwrap(), &certificate).count(), 1);
    }
    let before = inodes();
    boot(&disk, AUTHORITY);
    assert_eq!(inodes(), before);
    assert!(link.is_symlink());
}

#[test]
fn a_store_that_is_cut_short_or_has_another_password_is_left_alone() {
    let path = "etc/ssl/certs/java/cacerts";
    let whole = [EMPTY_JKS, EMPTY_PKCS12].map(|store| hex::decode(store).unwrap());
    let cut = whole.iter().flat_map(|store| (0..store.len()).map(|length| store[..length].to_vec()));
    let other_checksum = [&whole[0][..12], &[0; 20]].concat();
    let with_mac = [b"\x30\x18", &whole[1][2..], b"\x30\0"].concat();
    for store in cut.chain([other_checksum, with_mac]) {
        let disk = disk(&[(path, &store)]);
        assert_eq!(boot(&disk, AUTHORITY).read(Path::new(path)).unwrap(), store);
    }
}

#[test]
fn only_an_empty_machine_id_is_filled_and_each_disks_differs() {
    let id = |old: &[u8], gateway| {
        let disk = disk(&[("etc/machine-id", old)]);
        boot(&disk, gateway).read(Path::new(MACHINE_ID)).unwrap()
    };
    assert_eq!(hex::decode(id(b"", "ONE").strip_suffix(b"\n").unwrap()).unwrap().len(), 16);
    assert_ne!(id(b"", "ONE"), id(b"", "TWO"));
    assert_eq!(id(b"mine\n", "ONE"), b"mine\n");
    assert!(boot(&disk(&[]), "ONE").read(Path::new(MACHINE_ID)).is_err());
}
