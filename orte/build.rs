//! Compiles the symbols by which debuggers find the ranks.

fn main() {
    const SOURCE: &str = "src/diagnosis/mpir.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new()
        .file(SOURCE)
        .debug(true)
        .opt_level(0)
        .warnings_into_errors(true)
        .compile("mpir");
}
