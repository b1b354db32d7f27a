//! Files that people write. `-` is standard input.

use std::io::{self, Read};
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
