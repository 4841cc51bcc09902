//! `ompi_info`: describes this installation.

fn main() -> std::process::ExitCode {
    orte::programs::info()
}
