//! `ompi-checkpoint`: takes a snapshot of a running job.

fn main() -> std::process::ExitCode {
    orte::tools::ompi_checkpoint::main()
}
