//! Errors that say what was being done.

use std::fmt::Display;
use std::io;

/// Names the step that an error came from.
pub trait IoContext<T> {
    fn step(self, step: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn step(self, step: impl Display) -> io::Result<T> {
        self.map_err(Into::into)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot {step}: {error}")))
    }
}
