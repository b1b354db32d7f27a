//! Words a [`Refusal`]: what could not be done, then the system's own text, which clients match on.

use std::fmt::Display;
use std::io;
use std::path::Path;

use forkyard_protocol::agent::{Refusal, RefusalKind};
use rustix::io::Errno;

/// How much of each end of a long message is kept. Even fully escaped, both fit in an answer.
const KEPT_BYTES: usize = 2048;

pub type Result<T> = std::result::Result<T, Refusal>;

pub fn refuse(kind: RefusalKind, message: impl Display) -> Refusal {
    let mut message = message.to_string();
    if message.len() > 2 * KEPT_BYTES {
        let middle =
            message.floor_char_boundary(KEPT_BYTES)..message.ceil_char_boundary(message.len() - KEPT_BYTES);
        message.replace_range(middle, "…");
    }
    Refusal { kind, message }
}

pub fn invalid(message: impl Display) -> Refusal {
    refuse(RefusalKind::Invalid, message)
}

/// Says "cannot `action`: `cause`". A shortage of processes, memory or descriptors overrides `kind`.
pub fn cannot(kind: RefusalKind, action: impl Display, cause: impl Into<io::Error>) -> Refusal {
    let cause = cause.into();
    let shortage = matches!(
        Errno::from_io_error(&cause),
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE)
    );
    let text = cause.to_string();
    let text = text.rsplit_once(" (os error ").map_or(text.as_str(), |(words, _)| words);
    refuse(if shortage { RefusalKind::Exhausted } else { kind }, format_args!("cannot {action}: {text}"))
}

/// For `map_err` on a file operation.
pub fn cannot_file<E: Into<io::Error>>(verb: &str, path: &Path) -> impl Fn(E) -> Refusal {
    move |cause| cannot(RefusalKind::File, format_args!("{verb} {}", path.display()), cause)
}

#[cfg(test)]
mod tests {
    use forkyard_protocol::agent::MAX_ANSWER_BYTES;

    use super::*;

    #[test]
    fn a_message_ends_in_the_systems_text_however_long_the_path() {
        for path in ["/a".to_owned(), "€\u{1}".repeat(100_000)] {
            let refusal = cannot_file("create", Path::new(&path))(Errno::EXIST);
            assert!(
                refusal.message.starts_with("cannot create ") && refusal.message.ends_with(": File exists")
            );
            assert!(serde_json::to_vec(&refusal).unwrap().len() < MAX_ANSWER_BYTES);
        }
    }
}
