//! Decides when glibc gives freed memory back. With another C library this does nothing.
//!
//! Each commit compiles in memory that it then frees. Left alone, glibc returns some of that at
//! once, to be faulted in again by the next commit, and keeps the rest for good.

/// Keeps freed memory, in one heap for all threads, until [`release`].
pub fn retain() {
    #[cfg(target_env = "gnu")]
    for (option, value) in [
        (nix::libc::M_ARENA_MAX, 1),
        (nix::libc::M_MMAP_THRESHOLD, 32 << 20),
        (nix::libc::M_TRIM_THRESHOLD, i32::MAX),
    ] {
        // SAFETY: the call takes no pointer.
        unsafe { nix::libc::mallopt(option, value) };
    }
}

/// Gives the heap's free pages back to the system.
pub fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and touches no memory that is in use.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
