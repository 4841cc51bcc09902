//! `orted`: runs one host's part of a job for an `mpirun` on another host.

fn main() -> std::process::ExitCode {
    // SAFETY: no thread has been started.
    unsafe { orte::tools::main() }
}
