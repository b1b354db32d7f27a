//! How sure a commit is once it returns.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives the death of the server. A power cut may undo it.
    Process,
    /// Survives a power cut, as does every batch before it. Readers may see it a little sooner.
    Disk,
}
