//! `mpirun`: starts a parallel job. Under the name of another of the runtime's programs, it is that.

fn main() -> std::process::ExitCode {
    // SAFETY: no thread has been started.
    unsafe { orte::tools::main() }
}
