//! Saying why something failed.
//!
//! The [explainer](crate::Explainer) picks the failure and gathers what is on record about it into a case. Judging the
//! case and putting it into words are pure functions of that.

pub mod advice;
pub mod bundle;
pub mod case;
pub mod complaints;
pub mod explainer;
pub mod facts;
pub mod judge;
pub mod missing;
#[cfg(test)]
mod tests;
