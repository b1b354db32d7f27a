//! Saving a guest's memory. Whatever fails, and whenever the server goes away, the guest runs on.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::pin::pin;
use std::time::Duration;

use forkyard_protocol::memory::MonitorRequest;
use rustix::fs::MemfdFlags;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::task::spawn_blocking;

use super::control::{ControlCall, ControlSocket};
use super::image::MemoryImage;
use super::repair::repair;
use super::{
    AGENT_ENTRY, ATTACHMENT_ENTRY, KIT_ENTRIES, PRELOAD_ENTRY, Runsc, SETUP_ENTRY, STATE_DIRECTORY,
    STATE_ENTRIES, open_files,
};
use crate::line::{HeldLine, LineHold};
use crate::message;
use crate::monitor::programs::Programs;

/// The file in the state directory that has gVisor's kernel, and not the guest's pages.
const KERNEL_FILE: &str = "checkpoint.img";
/// The guest's root can stop its agent.
const HOLD_TIMEOUT: Duration = Duration::from_secs(30);

impl Runsc {
    /// Serves one request at a time. The guest must be running by now.
    pub async fn serve(
        &self,
        control: &ControlSocket,
        line: &LineHold,
        programs: &Programs,
    ) -> io::Result<Infallible> {
        loop {
            let _ = spawn_blocking(|| fs::remove_dir_all(STATE_DIRECTORY)).await;
            let Ok(mut call) = ControlCall::read(control.accept().await?).await else { continue };
            match call.request {
                MonitorRequest::Ping => call.answer(Ok(0)).await,
                MonitorRequest::Stop => match self.stop(line, programs).await {
                    Ok(held) => self.save(call, held, control, programs).await?,
                    Err(error) => call.answer(Err(&error)).await,
                },
                _ => call.answer(Err(&io::Error::other("the request is out of order"))).await,
            }
        }
    }

    async fn stop<'a>(&self, line: &'a LineHold, programs: &Programs) -> io::Result<HeldLine<'a>> {
        // gVisor records this feature whether or not it is there, and then refuses to restore without it.
        #[cfg(target_arch = "x86_64")]
        if !is_x86_feature_detected!("xsave") {
            return Err(io::Error::other("gVisor could not restore it on this processor, which lacks XSAVE"));
        }
        let held = tokio::time::timeout(HOLD_TIMEOUT, line.take()).await;
        let held = held.map_err(|_| io::Error::other("the sandbox's agent does not answer"))?;
        self.ask(programs, &["pause"]).await.map(|()| held)
    }

    /// Fails, and so ends the jail, only if the guest cannot be made to run again.
    async fn save(
        &self,
        mut call: ControlCall,
        held: HeldLine<'_>,
        control: &ControlSocket,
        programs: &Programs,
    ) -> io::Result<()> {
        call.answer(Ok(0)).await;
        let captured = match message::read_line(&mut call.stream).await {
            Ok(MonitorRequest::Capture) => self.capture(programs).await,
            _ => Err(io::Error::other("the request is out of order")),
        };
        call.answer(captured.as_ref().copied()).await;
        let mut resumed = pin!(async {
            let _ = call.stream.read_u8().await;
            self.ask(programs, &["resume"]).await.map(|()| drop(held))
        });
        let second = tokio::select! {
            biased;
            second = control.accept(), if captured.is_ok() => second?,
            resumed = &mut resumed => return resumed,
        };
        let store = async {
            if let Ok(mut call) = ControlCall::read(second).await {
                let stored = self.store(&mut call).await;
                call.answer(stored.as_ref().copied()).await;
            }
        };
        tokio::join!(resumed, store).0
    }

    async fn capture(&self, programs: &Programs) -> io::Result<u64> {
        self.ask(
            programs,
            &["checkpoint", "--leave-running", "--compression=none", "--image-path", STATE_DIRECTORY],
        )
        .await?;
        // `runsc` can leave the end out and still succeed (google/gvisor#14228).
        if rustix::fs::statvfs(STATE_DIRECTORY)?.f_bavail == 0 {
            return Err(io::Error::other("it is more than half of the host's memory"));
        }
        open_files(STATE_DIRECTORY.as_ref())?.values().map(|file| Ok(file.metadata()?.len())).sum()
    }

    async fn store(&self, call: &mut ControlCall) -> io::Result<u64> {
        let MonitorRequest::Store { key, attachment_bytes } = call.request.clone() else {
            return Err(io::Error::other("the request is out of order"));
        };
        let mut attachment = in_memory(&[])?;
        let mut input = (&mut call.stream).take(attachment_bytes);
        while input.limit() > 0 {
            let bytes = Some(input.fill_buf().await?).filter(|bytes| !bytes.is_empty());
            let count = attachment.write(bytes.ok_or(io::ErrorKind::UnexpectedEof)?)?;
            input.consume(count);
        }
        let mut sources = BTreeMap::from([
            (SETUP_ENTRY.to_owned(), in_memory(&serde_json::to_vec(&self.setup)?)?),
            (AGENT_ENTRY.to_owned(), self.agent.try_clone()?),
            (PRELOAD_ENTRY.to_owned(), in_memory(&self.preload)?),
            (ATTACHMENT_ENTRY.to_owned(), attachment),
        ]);
        for (prefix, files) in
            [(KIT_ENTRIES, &self.kit), (STATE_ENTRIES, &open_files(STATE_DIRECTORY.as_ref())?)]
        {
            for (name, file) in files {
                sources.insert(format!("{prefix}{name}"), file.try_clone()?);
            }
        }
        let target = call.take_file()?;
        let kernel =
            File::options().read(true).write(true).open(format!("{STATE_DIRECTORY}/{KERNEL_FILE}"))?;
        spawn_blocking(move || repair(&kernel).and_then(|()| MemoryImage::write(target, &key, &sources)))
            .await?
    }
}

pub(super) fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("entry", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes).map(|()| file)
}
