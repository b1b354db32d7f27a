//! The commands that run on in saved memory. Their records and their output so far are stored with it, as its
//! attachment: a sealed list, and then each one's spool file. So they outlast the session that they come from.

use std::io::Cursor;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Result, lock, refuse};
use forkyard_model::{Code, CommandId, SessionId, SnapshotId};
use forkyard_runtime::{CommandInfo, Guest, line};
use forkyard_storage::{OutputDirectory, StorageShares};
use forkyard_store::{Batch, CommandRecord, Evidence, Sealer};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::fs::{self, File};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio_util::io::{ReaderStream, StreamReader};

/// As many as a random id has.
const ID_CHARACTERS: usize = 28;
const READ_BYTES: usize = 256 * 1024;

#[derive(Serialize, Deserialize)]
struct CarriedCommand {
    /// Its `stored_bytes` are in the attachment.
    record: CommandRecord,
    args: Vec<String>,
}

#[derive(Debug)]
pub struct CommandAttachment<R> {
    pub list_bytes: u64,
    pub bytes: u64,
    pub reader: R,
}

#[derive(Debug, new)]
pub struct CommandCarrier {
    sealer: Arc<Sealer>,
    shares: Arc<StorageShares>,
    output: Arc<OutputDirectory>,
}

/// The id in `session` of the command that was first started as `first`.
pub fn carried_id(sealer: &Sealer, session: &SessionId, first: &CommandId) -> CommandId {
    let hash = sealer.fingerprint(&format!("the command {first} in the session {session}"));
    format!("cmd_{}", &hash[..ID_CHARACTERS]).parse().expect("hexadecimal digits make an id")
}

impl CommandCarrier {
    /// The guest must be stopped. Its agent then still has each log from the offset that is stored by now.
    pub fn pack(
        &self,
        guest: &Guest,
        snapshot: &SnapshotId,
    ) -> CommandAttachment<impl AsyncRead + Unpin + use<>> {
        let mut commands = Vec::new();
        for handle in lock(&guest.commands.handles).values() {
            let (CommandInfo { record, args }, stored_bytes) = (handle.command(), handle.stored());
            if record.ending.is_none() {
                commands.push(CarriedCommand { record: CommandRecord { stored_bytes, ..record }, args });
            }
        }
        let spools = commands.iter().map(|CarriedCommand { record, .. }| {
            (self.output.spool_path(&guest.id, &record.id), record.stored_bytes)
        });
        let spools: Vec<_> = spools.filter(|(_, bytes)| *bytes > 0).collect();
        let list = line(&self.sealer.seal(snapshot, &commands));
        let (list_bytes, output_bytes) =
            (list.len() as u64, spools.iter().map(|(_, bytes)| bytes).sum::<u64>());
        let output = stream::iter(spools).then(|(path, bytes)| async move {
            File::open(path).await.map(|file| ReaderStream::with_capacity(file.take(bytes), READ_BYTES))
        });
        let reader = AsyncReadExt::chain(Cursor::new(list), StreamReader::new(output.try_flatten().boxed()));
        CommandAttachment { list_bytes, bytes: list_bytes + output_bytes, reader }
    }

    /// Writes the spool files of a restored guest, and gives the batch that records its commands.
    pub async fn unpack(
        &self,
        guest: &Guest,
        snapshot: &SnapshotId,
        list_bytes: u64,
        mut attachment: impl AsyncRead + Unpin,
    ) -> Result<Batch> {
        let (action, mut list, mut batch) = ("read the commands of saved memory", Vec::new(), Batch::new());
        (&mut attachment).take(list_bytes).read_to_end(&mut list).await.during(action)?;
        let commands: Vec<CarriedCommand> = self.sealer.unseal(
            snapshot,
            &serde_json::from_slice(&list).or(Err("their list is malformed")).during(action)?,
        )?;
        for CarriedCommand { record, args } in commands {
            let id = carried_id(&self.sealer, &guest.id, record.first_id());
            self.write_spool(guest, &id, record.stored_bytes, &mut attachment).await?;
            let evidence = Evidence { output_cut: record.evidence.output_cut, ..Evidence::default() };
            let (args, continues) = (self.sealer.seal(&id, &args), Some(record.first_id().clone()));
            batch = batch.put(&CommandRecord {
                id,
                session: guest.id.clone(),
                args,
                waited: false,
                evidence,
                continues,
                ..record
            });
        }
        Ok(batch)
    }

    async fn write_spool(
        &self,
        guest: &Guest,
        id: &CommandId,
        bytes: u64,
        attachment: impl AsyncRead + Unpin,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        if !self.shares.has_output_room(&guest.project, bytes).await {
            return refuse(
                Code::NoCapacity,
                "The project has no room for the output of the commands that would carry on.",
            );
        }
        let path = self.output.spool_path(&guest.id, id);
        let write = async {
            fs::create_dir_all(self.output.path().join(guest.id.as_ref())).await?;
            let mut file = File::create(path).await?;
            let copied = tokio::io::copy_buf(
                &mut tokio::io::BufReader::with_capacity(READ_BYTES, attachment.take(bytes)),
                &mut file,
            )
            .await?;
            self.shares.add_output(&guest.project, &guest.id, copied);
            file.flush().await?;
            if copied == bytes {
                Ok(())
            } else {
                Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof))
            }
        };
        write.await.during("restore a command's output")
    }
}
