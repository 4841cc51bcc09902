//! `mpiexec`: starts a parallel job. `mpirun` and `mpiexec` are one program under two names.

fn main() -> std::process::ExitCode {
    // SAFETY: no thread has been started.
    unsafe { orte::tools::main() }
}
