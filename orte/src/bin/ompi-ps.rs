//! `ompi-ps`: lists running jobs, and what each rank is doing.

fn main() -> std::process::ExitCode {
    orte::tools::ompi_ps::main()
}
