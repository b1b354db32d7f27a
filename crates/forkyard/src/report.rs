//! What a command prints: text for people, or with `--json` one line for programs.

use std::fmt::Display;
use std::io::{self, Write};

use forkyard_wire::ApiError;
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub json: bool,
}

impl Report {
    pub fn result(self, value: &impl Serialize, text: impl Display) -> anyhow::Result<()> {
        let line = if self.json { serde_json::to_string(value)? } else { text.to_string() };
        Ok(writeln!(io::stdout(), "{line}")?)
    }

    pub fn failure(self, error: &anyhow::Error) {
        if self.json {
            let code =
                error.downcast_ref::<ApiError>().map_or(json!("failed"), |refusal| json!(refusal.code));
            println!("{}", json!({ "error": { "code": code, "message": format!("{error:#}") } }));
        } else {
            eprintln!("error: {error:#}");
        }
    }
}
