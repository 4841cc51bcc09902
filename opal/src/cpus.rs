//! The CPUs that this process may use. Knows nothing of ranks or of how CPUs are arranged.

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// How many CPUs can run this process at once: the smaller of its affinity mask and its cgroup's
/// quota, and at least 1.
///
/// ```
/// assert!((1..=opal::cpus::allowed().len()).contains(&opal::cpus::usable()));
/// ```
pub fn usable() -> usize {
    // The standard library reads the mask and the quotas of both cgroup versions.
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The numbers of the CPUs in this thread's affinity mask, ascending. Empty if the mask cannot be
/// read, as on a machine with more than 1024 CPUs.
pub fn allowed() -> Vec<usize> {
    let Ok(mask) = sched_getaffinity(Pid::from_raw(0)) else { return Vec::new() };
    (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect()
}
