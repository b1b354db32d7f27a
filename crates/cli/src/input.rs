//! Files that people write. `-` is standard input.

use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;

/// UTF-8, or whatever a byte order mark says, since PowerShell writes UTF-16.
pub fn read_text(file: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    if file == "-" {
        io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = std::fs::read(file)?;
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "it is not UTF-8 text; save it in that encoding");
    Ok(text.into_owned())
}

pub fn read_json(file: &Path) -> anyhow::Result<Value> {
    forkyard_wire::parse_json(read_text(file)?.as_bytes()).context("it is not JSON")
}

/// An argument would show in the list of processes, and typing would show on the screen.
pub fn read_piped(what: &str, example: &str) -> anyhow::Result<String> {
    let how = format!("pipe the {what} in, as in: {example}");
    ensure!(!io::stdin().is_terminal(), how);
    let text = io::read_to_string(io::stdin()).with_context(|| format!("could not read the {what}"))?;
    let value = text.trim_start_matches('\u{feff}').trim();
    ensure!(!value.is_empty(), "the {what} is empty; {how}");
    Ok(value.to_owned())
}
