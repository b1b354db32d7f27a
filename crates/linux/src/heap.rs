//! The C library's allocator.

/// Has it keep this much freed memory before it gives any back. By default that is 128 KiB, and a stream of
/// large buffers then has the kernel take away and zero the same pages again and again.
pub fn keep_freed(bytes: i32) {
    for setting in [libc::M_TRIM_THRESHOLD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: the call takes no pointer, and changes only when memory is returned.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
