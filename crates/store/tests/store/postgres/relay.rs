//! A way to a database that can lose the answer to a commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::server::Database;

const SOCKET: &str = ".s.PGSQL.5432";

pub struct Relay {
    pub database: Database,
    trap: Arc<Trap>,
    _directory: TempDir,
}

struct Trap {
    is_set: AtomicBool,
    has_caught: Semaphore,
    may_cut: Semaphore,
}

impl Relay {
    pub fn to(target: &Database) -> Self {
        let directory = tempfile::tempdir_in("/tmp").unwrap();
        let listener = UnixListener::bind(directory.path().join(SOCKET)).unwrap();
        let trap = Arc::new(Trap {
            is_set: false.into(),
            has_caught: Semaphore::new(0),
            may_cut: Semaphore::new(0),
        });
        let (socket, shared) = (target.host.join(SOCKET), Arc::clone(&trap));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, UnixStream::connect(&socket).await.unwrap(), Arc::clone(&shared)));
            }
        });
        let database = Database { host: directory.path().to_owned(), ..target.clone() };
        Self { database, trap, _directory: directory }
    }

    /// Lets `commit` take effect, runs `meanwhile`, and then cuts its connection without an answer.
    pub async fn lose_answer<T>(&self, commit: impl FnOnce() -> T, meanwhile: impl Future) -> T {
        self.trap.is_set.store(true, Ordering::SeqCst);
        let outcome = commit();
        self.trap.has_caught.acquire().await.unwrap().forget();
        meanwhile.await;
        self.trap.may_cut.add_permits(1);
        outcome
    }
}

async fn carry(mut client: UnixStream, mut server: UnixStream, trap: Arc<Trap>) -> io::Result<()> {
    let (mut asked, mut answered) = ([0; 8192], [0; 8192]);
    loop {
        tokio::select! {
            length = client.read(&mut asked) => {
                let bytes @ [_, ..] = &asked[..length?] else { return Ok(()) };
                server.write_all(bytes).await?;
                if bytes.ends_with(b"COMMIT\0") && trap.is_set.swap(false, Ordering::SeqCst) {
                    server.read_u8().await?;
                    trap.has_caught.add_permits(1);
                    trap.may_cut.acquire().await.unwrap().forget();
                    return Ok(());
                }
            }
            length = server.read(&mut answered) => {
                let bytes @ [_, ..] = &answered[..length?] else { return Ok(()) };
                client.write_all(bytes).await?;
            }
        }
    }
}
