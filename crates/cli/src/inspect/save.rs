//! Where a download goes.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use forkyard_wire::defuse;
use reqwest::Response;

use crate::reporter::{Reporter, progress};

/// Gives the size. The file appears only once it is whole, and for its owner alone, as it may hold secrets.
pub async fn to_file(
    response: impl Future<Output = anyhow::Result<Response>>,
    path: &Path,
) -> anyhow::Result<u64> {
    let unwritable = || format!("could not write {}", path.display());
    let replaceable = path.symlink_metadata().map_or(true, |existing| existing.is_file());
    ensure!(replaceable, "{} exists and is not a regular file", path.display());
    let directory = path.parent().with_context(unwritable)?;
    let mut temporary =
        tempfile::Builder::new().prefix(".forkyard-").tempfile_in(directory).with_context(unwritable)?;

    let progress = progress("Saving {binary_bytes}");
    let download = async { copy(response.await?, progress.wrap_write(&mut temporary)).await };
    let size = tokio::select! {
        size = download => size,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    progress.finish_and_clear();
    let size = size?;
    temporary.as_file().sync_all().with_context(unwritable)?;
    temporary.persist(path).with_context(unwritable)?;
    Ok(size)
}

/// Prints the bytes as they are, or as JSON that holds them in base 64. A terminal gets them as harmless text.
pub async fn print(response: Response, reporter: Reporter) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    if reporter.json {
        write!(stdout, r#"{{"encoding":"base64","content":""#)?;
        let mut encoder = EncoderWriter::new(&mut stdout, &STANDARD);
        let size = copy(response, &mut encoder).await;
        // After a failure the object stays open, so that nothing takes it for the whole file.
        let end = size.as_ref().map_or(String::new(), |size| format!(r#"","size":{size}}}"#));
        writeln!(encoder.finish()?, "{end}")?;
        size?;
    } else if stdout.is_terminal() {
        copy(response, EscapingWriter(&mut stdout)).await?;
    } else {
        copy(response, &mut stdout).await?;
    }
    Ok(stdout.flush()?)
}

struct EscapingWriter<W>(W);

impl<W: Write> Write for EscapingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(defuse(&String::from_utf8_lossy(bytes)).as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

async fn copy(mut response: Response, mut output: impl Write) -> anyhow::Result<u64> {
    let mut size = 0;
    while let Some(chunk) =
        response.chunk().await.context("the download broke off; the server's log says why")?
    {
        output.write_all(&chunk).context("could not write the download")?;
        size += chunk.len() as u64;
    }
    Ok(size)
}
