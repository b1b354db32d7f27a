//! The tools that read, write and compare files.

use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use forkyard_inspect::FileSource;
use forkyard_protocol::Name;
use forkyard_runtime::Download;
use forkyard_wire::{
    ApiError, Change, ChangeKind, Code, DiffQuery, EntryKind, NamedEntry, Omission, SandboxStatus,
    resolve_path,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::schemars::{self, JsonSchema};
use rmcp::{tool, tool_router};
use serde::Deserialize;

use super::excerpt::{PAGE_BYTES, page};
use super::{ToolError, ToolResult, Tools};

/// Reading always starts at a file's first byte, so this bounds what one call costs.
const MAX_OFFSET: usize = 64 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    /// The sandbox's name.
    sandbox: String,
    /// Absolute, or relative to the working directory.
    path: String,
    /// The byte to start at.
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    /// The sandbox's name.
    sandbox: String,
    /// Absolute, or relative to the working directory. Missing directories are made.
    path: String,
    content: String,
    /// Give it the mode 755 rather than 644.
    executable: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListFilesArguments {
    /// The sandbox's name.
    sandbox: String,
    /// By default the working directory.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DiffArguments {
    /// The sandbox whose changes are shown.
    sandbox: String,
    /// The sandbox to compare it with, such as the one that it was forked from. By default its image.
    base: Option<String>,
    /// Compare only this file or directory; "." is the working directory. By default the whole disk.
    path: Option<String>,
}

#[tool_router(router = for_files, vis = "pub(super)")]
impl Tools {
    /// Read a text file of a running or stopped sandbox, 32 KiB at a time.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(Read { sandbox, path, offset }): Parameters<Read>) -> ToolResult {
        let offset = offset.unwrap_or(0);
        if offset > MAX_OFFSET {
            return Err(ToolError(format!(
                "`offset` can be at most {MAX_OFFSET}.\nNext: Use run with tail -c."
            )));
        }
        let (mut chunks, mut to_skip, mut bytes) = (self.open(sandbox, path).await?, offset, Vec::new());
        while bytes.len() <= PAGE_BYTES
            && let Some(chunk) = chunks.try_next().await?
        {
            bytes.extend_from_slice(chunk.get(to_skip..).unwrap_or_default());
            to_skip = to_skip.saturating_sub(chunk.len());
        }
        show_page(&bytes, offset)
    }

    /// Write a text file, replacing any that is there. It resumes a stopped sandbox.
    #[tool(annotations(idempotent_hint = true))]
    async fn write_file(&self, Parameters(file): Parameters<Write>) -> ToolResult {
        let session =
            self.services.resumer.resume(self.project.clone(), file.sandbox.clone(), None).await?.0.session;
        let path = resolve_path(
            &session.machine.cwd,
            "path",
            Some(&self.expand_home(&file.sandbox, file.path).await?),
        )?;
        let mode = if file.executable == Some(true) { 0o755 } else { 0o644 };
        let archive =
            pack(&path, mode, file.content.as_bytes()).map_err(|error| ApiError::invalid("path", error))?;
        self.services
            .files
            .write(&self.project, &session.id, Some("/"), stream::iter([Ok(archive.into())]))
            .await?;
        Ok(format!("Wrote {} bytes to {path}.", file.content.len()))
    }

    /// List a directory of a running or stopped sandbox. Mounted drives show as empty.
    #[tool(annotations(read_only_hint = true))]
    async fn list_files(
        &self,
        Parameters(ListFilesArguments { sandbox, path }): Parameters<ListFilesArguments>,
    ) -> ToolResult {
        let path = path.map(escape);
        let listing = self
            .services
            .browser
            .list_files(&self.project, &FileSource::Sandbox(sandbox), path.as_deref())
            .await?;
        Ok(match page(listing.entries.iter().map(entry_line)) {
            (text, 0) if text.is_empty() => "The directory is empty.".to_owned(),
            (text, 0) if !listing.truncated => text,
            (text, cut) => {
                format!("{text}[At least {cut} entries cut. Use run with find to narrow it down.]")
            }
        })
    }

    /// Show how a sandbox's files differ from another's, or from its image: the changed paths, then patches.
    #[tool(annotations(read_only_hint = true))]
    async fn diff(
        &self,
        Parameters(DiffArguments { sandbox, base, path }): Parameters<DiffArguments>,
    ) -> ToolResult {
        let subject = |name| format!("sandbox:{name}");
        let query =
            DiffQuery { from: base.map(subject), to: subject(sandbox), patch: None, path: path.map(escape) };
        let diff = self.services.browser.diff(&self.project, &query).await?;
        if diff.changes.is_empty() && !diff.truncated {
            return Ok("No differences.".to_owned());
        }
        let (paths, paths_cut) = page(diff.changes.iter().map(change_line));
        let (patches, patches_cut) = page(diff.changes.into_iter().filter_map(|change| change.patch));
        let note = (paths_cut + patches_cut > 0 || diff.truncated).then(|| {
            format!("[At least {paths_cut} paths and {patches_cut} patches cut. Narrow it with `path`, or call read_file.]")
        });
        Ok(format!("{paths}\n{patches}{}", note.unwrap_or_default()))
    }
}

impl Tools {
    /// For the calls that a running sandbox's agent serves, which take a `~` for a name.
    pub(super) async fn expand_home(&self, sandbox: &str, path: String) -> Result<String, ToolError> {
        let subject = FileSource::Sandbox(sandbox.to_owned());
        let Name(path) =
            self.services.browser.expand_home(&self.project, &subject, Name(path.into())).await?;
        Ok(String::from_utf8(path).map_err(|error| ApiError::invalid("path", error))?)
    }

    /// A running sandbox's own agent also sees its drives. A stopped one is read without resuming it.
    async fn open(&self, sandbox: String, path: String) -> Result<Download, ToolError> {
        let project = &self.project;
        let found = self.services.sandbox_queries.get_sandbox(project, &sandbox).await?;
        if found.sandbox.status != SandboxStatus::Running {
            return Ok(self
                .services
                .browser
                .download_file(project, &FileSource::Sandbox(sandbox), Some(&escape(path)))
                .await?);
        }
        let path = self.expand_home(&sandbox, path).await?;
        let bytes = self.services.files.read(project, &found.session.id, None, &path).await?;
        Ok(bytes
            .map_err(|error| Code::FileError.because(format_args!("The read broke off: {error}.")).into())
            .boxed())
    }
}

/// Tools take paths as plain text, in which a backslash is only a backslash.
fn escape(path: String) -> String {
    Name(path.into()).to_string()
}

/// `bytes` is longer than a page if the file goes on.
fn show_page(bytes: &[u8], offset: usize) -> ToolResult {
    let more = bytes.len() > PAGE_BYTES;
    let page = &bytes[..bytes.len().min(PAGE_BYTES)];
    if page.contains(&0) {
        return Err(ToolError("The file is binary.\nNext: Use run with od, strings or base64.".to_owned()));
    }
    if !more {
        return Ok(if page.is_empty() {
            format!("[No bytes from offset {offset}.]")
        } else {
            String::from_utf8_lossy(page).into()
        });
    }
    // The next page begins with a line or, failing that, with a character.
    let line = page.iter().rposition(|byte| *byte == b'\n').map(|at| at + 1);
    let character = || (1..=PAGE_BYTES).rfind(|at| bytes[*at] & 0xc0 != 0x80);
    let end = line.or_else(character).unwrap_or(PAGE_BYTES);
    let text = String::from_utf8_lossy(&page[..end]);
    Ok(format!("{text}[The file goes on. Call again with offset {}]", offset + end))
}

/// A gzipped tar of one file, to be unpacked at the root.
fn pack(path: &str, mode: u32, content: &[u8]) -> io::Result<Vec<u8>> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(mode);
    header.set_size(content.len() as u64);
    header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
    archive.append_data(&mut header, path.trim_start_matches('/'), content)?;
    archive.into_inner()?.finish()
}

fn entry_line(NamedEntry { name, entry, .. }: &NamedEntry) -> String {
    let rest = match (entry.kind, &entry.target) {
        (_, Some(target)) => format!(" -> {target}"),
        (EntryKind::Directory, _) => "/".to_owned(),
        _ => format!(" ({} bytes)", entry.size),
    };
    format!("{:04o} uid {} {name}{rest}\n", entry.mode, entry.uid)
}

fn change_line(change: &Change) -> String {
    let verb = match change.change {
        ChangeKind::Added => "added",
        ChangeKind::Changed => "changed",
        ChangeKind::Removed => "removed",
    };
    let note = match change.patch_omitted {
        Some(Omission::Binary) => " (binary)",
        Some(Omission::TooLarge) => " (too large for a patch)",
        None => "",
    };
    format!("{verb} {}{note}\n", change.path)
}
