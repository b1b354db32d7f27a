//! What is built on sandboxes: browsing, comparing and exporting their files, explanations, templates and metrics.

#![expect(clippy::too_many_arguments, reason = "a constructor takes each service that its own needs")]

mod explain;
mod files;
mod metrics;
mod templates;
mod views;

pub use explain::bundle::Bundler;
pub use explain::explainer::Explainer;
pub use files::browser::FileBrowser;
pub use files::export::{OciArchive, SnapshotExporter};
#[cfg(feature = "fuzz")]
pub use files::fuzz;
pub use metrics::MetricsExporter;
pub use templates::build::TemplateBuilder;
pub use templates::names::Templates;
pub use views::{FileSource, ViewOpener};
