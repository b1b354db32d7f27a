//! The processor's time-stamp counter.

/// Gives nothing on a processor other than x86-64.
pub fn count() -> Option<u64> {
    // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
    #[cfg(target_arch = "x86_64")]
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}
