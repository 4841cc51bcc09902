//! A memory fence that one thread runs on behalf of all the others in its process.

/// Proof that the kernel will run the fence.
#[derive(Clone, Copy, Debug)]
pub struct Membarrier(());

fn call(command: libc::c_int) -> bool {
    // SAFETY: membarrier takes no pointer and changes no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

impl Membarrier {
    /// Asks for the fence; `None` if the kernel or a sandbox refuses.
    ///
    /// This is instant while the process has one thread, and takes milliseconds afterwards.
    pub fn register() -> Option<Self> {
        call(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED).then_some(Self(()))
    }

    /// Makes every running thread of this process pass a full fence. False if that was refused.
    #[must_use]
    pub fn fence_all_threads(self) -> bool {
        call(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }
}
