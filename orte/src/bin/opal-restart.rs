//! `opal-restart`: becomes one rank of a job that `ompi-restart` resumes.

fn main() -> std::process::ExitCode {
    // SAFETY: no thread has been started.
    unsafe { orte::tools::opal_restart::main() }
}
