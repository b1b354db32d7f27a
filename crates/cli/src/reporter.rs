//! What a command prints: text for people, or with `--json` one line for programs.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use forkyard_wire::defuse;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::json;

use crate::client::code_of;

const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct Reporter {
    pub json: bool,
}

impl Reporter {
    pub fn result(self, value: &impl Serialize, text: impl Display) -> anyhow::Result<()> {
        let line = if self.json { serde_json::to_string(value)? } else { text.to_string() };
        match writeln!(io::stdout(), "{line}") {
            // A reader such as `head` has seen all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.context("could not print the result"),
        }
    }

    pub fn failure(self, error: &anyhow::Error) {
        if self.json {
            let code = code_of(error).map_or(json!("failed"), |code| json!(code));
            let reply = json!({ "error": { "code": code, "message": format!("{error:#}") } });
            let _ = writeln!(io::stdout(), "{reply}");
        } else {
            notice("error", format_args!("{error:#}"));
        }
    }
}

/// Whether printing failed because a reader such as `head` has seen all that it wants.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Tells the user something on stderr, if that is still open. The text may quote a guest.
pub fn notice(kind: &str, text: impl Display) {
    let _ = writeln!(io::stderr(), "{kind}: {}", defuse(&text.to_string()));
}

/// A spinner followed by indicatif's `template`. It shows only if stderr is a terminal, and goes when dropped.
pub fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{spinner}} {template}"));
    let style = style.expect("the templates are our own");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(TICK);
    bar
}
