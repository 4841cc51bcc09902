//! `opal-restart`: becomes one rank of a job that `ompi-restart` resumes.

fn main() -> std::process::ExitCode {
    orte::restart::rank::main()
}
