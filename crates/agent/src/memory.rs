//! glibc keeps the pages that a first scan or a backlog has freed, for as long as the agent runs.

pub(crate) fn give_back() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        #[expect(unsafe_code, reason = "it takes no pointer, and may be called from any thread at any time")]
        unsafe extern "C" {
            safe fn malloc_trim(keep_bytes: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
