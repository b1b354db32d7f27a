//! Boots temporary directories, which a [`GuestRoot`] never leaves.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use rustix::fs::{CWD, Mode};
use tempfile::TempDir;

use super::*;

const BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";

struct TestDisk(TempDir);

impl TestDisk {
    /// Has the user `app`, with the ids of whoever runs the test.
    fn new() -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        let status = disk.status(".");
        disk.write("etc/passwd", &format!("app:x:{}:{}::/home/app:/bin/sh\n", status.uid(), status.gid()));
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn status(&self, name: &str) -> fs::Metadata {
        self.path(name).symlink_metadata().unwrap()
    }

    fn boot(&self, layout: Option<&str>) -> Result<BootedGuest> {
        let boot = Boot {
            layout: layout.map(str::to_owned),
            user: "app".to_owned(),
            cwd: "/srv/app".to_owned(),
            env: variables(&[("HOME", "/srv"), ("A", "boot"), ("B", "boot")]),
            gateway_certificate: None,
            certificates: vec!["OURS\n".to_owned()],
            drives: Vec::new(),
        };
        BootedGuest::boot(GuestRoot::at(self.0.path()).unwrap(), boot)
    }
}

fn variables(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

#[test]
fn a_second_boot_writes_nothing_and_the_owners_lines_are_kept() {
    let disk = TestDisk::new();
    disk.write("etc/hosts", "192.0.2.1 db # ::1 localhost\r\n127.0.0.1  mine localhost");
    disk.write(BUNDLE, "THEIRS");
    disk.boot(None).unwrap();
    let hosts =
        "192.0.2.1 db # ::1 localhost\r\n127.0.0.1  mine localhost\n::1\tlocalhost\n127.0.1.1\tsandbox\n";
    assert_eq!([disk.read("etc/hosts"), disk.read(BUNDLE)], [hosts, "THEIRS\nOURS\n"]);
    assert!(disk.status("srv/app").is_dir());

    let written = [
        "etc/hosts",
        "etc/hostname",
        "etc/resolv.conf",
        BUNDLE,
        "usr/local/share/ca-certificates/forkyard-1.crt",
    ];
    let inodes = || written.map(|name| disk.status(name).ino());
    let before = inodes();
    disk.boot(None).unwrap();
    assert_eq!(inodes(), before);
}

#[test]
fn an_image_with_its_bundle_elsewhere_keeps_its_trust() {
    let disk = TestDisk::new();
    disk.write("etc/pki/tls/certs/ca-bundle.crt", "THEIRS");
    disk.boot(None).unwrap();
    assert_eq!(disk.read(BUNDLE), "THEIRS\nOURS\n");
}

#[test]
fn a_bundle_that_a_power_cut_has_left_empty_is_made_again() {
    let disk = TestDisk::new();
    disk.write(BUNDLE, "");
    disk.write("etc/ssl/certs/Root.pem", "THEIRS\n");
    disk.write("etc/ssl/certs/0123abcd.0", "THEIRS\n");
    disk.boot(None).unwrap();
    assert_eq!(disk.read(BUNDLE), "THEIRS\nOURS\n");
}

#[test]
fn a_resumed_disk_boots_whatever_lies_at_the_paths() {
    let disk = TestDisk::new();
    fs::remove_file(disk.path("etc/passwd")).unwrap();
    for name in ["etc/passwd", "etc/hosts"] {
        rustix::fs::mkfifoat(CWD, disk.path(name), Mode::RWXU).unwrap();
    }
    symlink("../run/absent", disk.path("etc/resolv.conf")).unwrap();
    symlink("ssl", disk.path("etc/ssl")).unwrap();
    disk.write("etc/hostname/mine", "precious");
    disk.write("srv", "not a directory");

    assert_eq!(disk.boot(None).unwrap().user(), GuestUser::unlisted(STAND_IN_ID, STAND_IN_ID));
    assert!(
        disk.read("etc/hosts").contains("sandbox") && disk.read("etc/resolv.conf").starts_with("nameserver ")
    );
    assert_eq!(
        [disk.read("etc/hostname"), disk.read("etc/hostname.displaced/mine")],
        ["sandbox\n", "precious"]
    );
    assert!(disk.boot(Some("first")).is_err_and(|refusal| refusal.message.contains("no user app")));
}

#[test]
fn a_layout_is_copied_before_the_user_is_looked_up() {
    let disk = TestDisk::new();
    let source = |name| format!("usr/share/forkyard/layouts/legacy/{name}");
    disk.write(&source("etc/passwd"), &disk.read("etc/passwd").replace("/home/app", "/legacy"));
    disk.write(&source("opt/tool"), "tool");
    symlink("/opt/tool", disk.path(&source("link"))).unwrap();
    for (name, mode) in [("opt/tool", 0o4755), ("opt", 0o2750)] {
        fs::set_permissions(disk.path(&source(name)), Permissions::from_mode(mode)).unwrap();
    }
    assert!(disk.boot(Some("../layouts/legacy")).is_err());
    assert_eq!(disk.boot(Some("absent")).unwrap().user().home, "/home/app");
    assert_eq!(disk.boot(Some("legacy")).unwrap().user().home, "/legacy");
    assert_eq!(["opt/tool", "opt"].map(|name| disk.status(name).mode() & 0o7777), [0o4755, 0o2750]);
    assert_eq!(fs::read_link(disk.path("link")).unwrap(), Path::new("/opt/tool"));
}

#[test]
fn a_commands_settings_lie_over_sudos_and_those_over_the_sandboxs() {
    let disk = TestDisk::new();
    disk.write("etc/passwd", &format!("root:x:0:0::/root:\n{}", disk.read("etc/passwd")));
    let guest = disk.boot(None).unwrap();
    let program = |sudo, cwd: &str| {
        let (cwd, env) = (Some(cwd.to_owned()), variables(&[("B", "command")]));
        let spawn = Spawn {
            ends_group: false,
            program: "id".to_owned(),
            args: Vec::new(),
            cwd,
            env,
            sudo,
            stdin: false,
            timeout_ms: None,
        };
        guest.request(spawn).program
    };
    let values = |program: &ProgramSpec| {
        ["HOME", "USER", "SUDO_USER", "A", "B"].map(|name| program.env.get(name).cloned())
    };

    let plain = program(false, "sub");
    assert_eq!(plain.directory, Path::new("/srv/app/sub"));
    assert_eq!(values(&plain).map(Option::unwrap_or_default), ["/srv", "app", "", "boot", "command"]);
    let sudo = program(true, "/tmp");
    assert!(sudo.user.uid.is_root() && sudo.directory == Path::new("/tmp"));
    assert_eq!(values(&sudo).map(Option::unwrap_or_default), ["/root", "root", "app", "boot", "command"]);
}
