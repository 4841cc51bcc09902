//! `ompi-restart`: resumes a job from its snapshots.

fn main() -> std::process::ExitCode {
    orte::tools::ompi_restart::tool::main()
}
