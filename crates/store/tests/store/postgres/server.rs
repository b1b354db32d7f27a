//! A real PostgreSQL on a Unix socket, which ends with the tests even if they are killed.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use forkyard_store::{Address, Error, Store};
use tokio_postgres::{Client, NoTls};

const MISSING: &str = "these tests need PostgreSQL 15 or later; install Debian's package `postgresql`";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Server {
    directory: PathBuf,
    supervisor: Mutex<Child>,
    databases: AtomicU32,
}

#[derive(Clone)]
pub struct Database {
    /// The directory of the server's socket.
    pub host: PathBuf,
    pub name: String,
}

impl Server {
    /// For the tests that leave it running.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(Server::new);
        &SHARED
    }

    pub fn new() -> Self {
        let path = format!("{}:/usr/bin:/bin", programs().expect(MISSING).display());
        // Not in `TMPDIR`, which another user may not reach, and whose path may be too long for a socket.
        let directory =
            tempfile::Builder::new().prefix("forkyard-postgres-").tempdir_in("/tmp").unwrap().keep();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", include_str!("supervise")]).current_dir(&directory).env_clear().env("PATH", path);
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        // In a group of its own, it outlives a signal to ours and can clean up.
        let supervisor = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let server = Self { directory, supervisor: supervisor.unwrap().into(), databases: 0.into() };
        server.control("start");
        server
    }

    /// Takes `start`, `stop` or `restart`. The last two end it as a crash would.
    pub fn control(&self, command: &str) {
        let mut supervisor = self.supervisor.lock().unwrap();
        writeln!(supervisor.stdin.as_mut().unwrap(), "{command}").unwrap();
        let (mut output, mut answer) = (BufReader::new(supervisor.stdout.as_mut().unwrap()), String::new());
        output.read_line(&mut answer).unwrap();
        if answer != "done\n" {
            output.read_to_string(&mut answer).unwrap();
            panic!("could not {command} PostgreSQL:\n{answer}");
        }
    }

    pub async fn database(&self) -> Database {
        self.database_with("").await
    }

    pub async fn database_with(&self, options: &str) -> Database {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        let first = Database { host: self.directory.clone(), name: "postgres".to_owned() };
        first.run(&format!("CREATE DATABASE {name} {options}")).await;
        Database { name, ..first }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input first.
        drop(self.supervisor.get_mut().map(Child::wait));
    }
}

impl Database {
    pub async fn open(&self) -> Result<Store, Error> {
        let tls =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
        Store::connect(Address::new(&self.url(), tls).unwrap()).await
    }

    /// A connection that goes round the store.
    pub async fn client(&self) -> Client {
        let (client, driver) = tokio_postgres::connect(&self.url(), NoTls).await.unwrap();
        tokio::spawn(driver);
        client
    }

    pub async fn run(&self, sql: &str) {
        self.client().await.batch_execute(sql).await.unwrap();
    }

    pub async fn count(&self, rows: &str) -> i64 {
        self.client().await.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).await.unwrap().get(0)
    }

    /// How many of its connections wait for a lock.
    pub async fn waiting(&self) -> i64 {
        self.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'").await
    }

    fn url(&self) -> String {
        format!("host={} user=test dbname={}", self.host.display(), self.name)
    }
}

/// The directory of the newest version where Debian puts them, or else one on the `PATH`.
fn programs() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin"));
    let has_server = |directory: &PathBuf| Path::exists(&directory.join("initdb"));
    debian
        .filter(has_server)
        .max()
        .or_else(|| std::env::split_paths(&std::env::var_os("PATH")?).find(has_server))
}
