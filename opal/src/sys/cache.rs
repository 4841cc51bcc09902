//! The sizes of the processor's caches, and hints that move lines between processors early. A hint
//! changes no result, and accepts any address.

use std::sync::LazyLock;

/// The bytes in a cache line.
pub const LINE: usize = 64;

/// The bytes in the third level of cache, or a usual size if the kernel does not tell.
#[inline]
pub fn last_level() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        // `sysconf` adds up the caches of all chiplets, of which a core has only one.
        let text = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size");
        let kib = text.ok().and_then(|text| text.trim().strip_suffix('K')?.parse::<usize>().ok());
        kib.map_or(32 << 20, |kib| kib << 10)
    });
    *BYTES
}

/// Starts to fetch the line at `address`, to be read.
#[inline(always)]
pub fn fetch<T>(address: *const T) {
    // SAFETY: a prefetch neither faults nor has any visible effect.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
}

/// Starts to take the line at `address` from other processors, to be written.
#[inline(always)]
pub fn claim<T>(address: *const T) {
    // SAFETY: a prefetch neither faults nor has any visible effect. Processors of x86-64 that lack
    // this instruction ignore it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
}
