//! `ompi_info`: describes this installation.

fn main() -> std::process::ExitCode {
    orte::tools::ompi_info::main()
}
