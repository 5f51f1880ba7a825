//! Work on whole lists or tables leaves holes in the heap, which glibc would keep for good.

/// Gives the free pages back to the kernel.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
pub fn trim() {
    // SAFETY: it takes no pointer, and any thread may call it at any time.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(not(target_env = "gnu"))]
pub fn trim() {}
