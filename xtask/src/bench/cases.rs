//! The list of cases and the kind of job that each runs in. What a case does is in the C source.

/// How a job's ranks are placed on the two CPUs.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Two ranks, a CPU each.
    Pair,
    /// Two ranks with a CPU each, over TCP on loopback.
    Tcp,
    /// Two ranks with `MPI_THREAD_MULTIPLE`, whose threads share their rank's CPU.
    Threads,
    /// Eight ranks that share the two CPUs.
    Oversubscribed,
    /// Sixteen ranks, timed from outside.
    Launch,
}

impl Shape {
    pub const ALL: [Shape; 5] =
        [Shape::Pair, Shape::Tcp, Shape::Threads, Shape::Oversubscribed, Shape::Launch];

    pub fn of(case: &str) -> Shape {
        match case.split('-').next() {
            Some("crowded") => Shape::Oversubscribed,
            Some("tcp") => Shape::Tcp,
            Some("threads") => Shape::Threads,
            Some("launch") => Shape::Launch,
            _ => Shape::Pair,
        }
    }

    pub fn ranks(self) -> u32 {
        match self {
            Shape::Pair | Shape::Tcp | Shape::Threads => 2,
            Shape::Oversubscribed => 8,
            Shape::Launch => 16,
        }
    }
}

/// The cases that are timed in every round. A number is bytes: per message, or per block of a halo.
pub const TIMED: &[&str] = &[
    "latency-8",
    "latency-64",
    "latency-512",
    "latency-4k",
    "latency-16k",
    "latency-64k",
    "latency-256k",
    "latency-1m",
    "latency-4m",
    "rate",
    "barrier",
    "allreduce-8",
    "allreduce-1m",
    "broadcast-8",
    "broadcast-1m",
    "alltoall-8",
    "alltoall-256k",
    "halo-8",
    "halo-32",
    "crowded-allreduce-8",
    "crowded-ring-1k",
    "match-posted",
    "match-unexpected",
    "launch",
    "tcp-latency-8",
    "tcp-latency-4k",
    "tcp-latency-64k",
    "tcp-latency-256k",
    "tcp-latency-1m",
    "tcp-latency-4m",
    "tcp-rate",
];

/// The cases of windows, non-blocking collectives, files and threads. They have a table and a mean
/// of their own.
pub const CHAPTERS: &[&str] = &[
    "window-put-8",
    "window-get-8",
    "window-accumulate-8",
    "iallreduce-8",
    "write-strided-64",
    "threads-rate",
];

/// The OpenSHMEM cases, which have a table and a mean of their own.
pub const SHMEM: &[&str] = &[
    "shmem-put-8",
    "shmem-get-8",
    "shmem-fetch-add-heap",
    "shmem-fetch-add-global",
    "shmem-ping-pong",
    "shmem-barrier",
    "shmem-put-1m",
    "shmem-reduce-8",
];

/// Instructions in a short send and its receive, measured once.
pub const INSTRUCTIONS: &str = "instructions";
/// Resident memory after `MPI_Init`, measured once.
pub const MEMORY: &str = "memory";

/// Deep matching and launch are left out of the mean, which their large ratios would flatter.
pub fn in_mean(case: &str) -> bool {
    !case.starts_with("match") && Shape::of(case) != Shape::Launch
}

/// Whether one of the comma-separated patterns is part of the name. A final `$` ties it to the end.
pub fn matches(patterns: &str, case: &str) -> bool {
    patterns.split(',').any(|pattern| match pattern.strip_suffix('$') {
        Some(end) => case.ends_with(end),
        None => case.contains(pattern),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_select_by_part_or_by_ending() {
        let chosen = |patterns| -> Vec<&str> {
            TIMED.iter().copied().filter(|case| matches(patterns, case)).collect()
        };
        assert_eq!(
            chosen("latency-64,rate"),
            ["latency-64", "latency-64k", "rate", "tcp-latency-64k", "tcp-rate"]
        );
        assert_eq!(chosen("latency-64$"), ["latency-64"]);
    }
}
