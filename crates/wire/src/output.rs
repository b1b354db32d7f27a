//! A command's output as bytes, which Vercel's streams of text cannot carry.

use serde::Deserialize;
use utoipa::IntoParams;

#[derive(Clone, Copy, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutputQuery {
    /// Leave out this many bytes, counted over both streams together.
    #[serde(default)]
    pub offset: u64,
    /// Go on until the command ends, rather than stop at what it has written so far.
    #[serde(default)]
    pub follow: bool,
}
