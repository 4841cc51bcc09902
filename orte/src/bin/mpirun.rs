//! `mpirun`: starts a parallel job. Under the name of another of the runtime's programs, it is that.

fn main() -> std::process::ExitCode {
    orte::programs::main()
}
