//! Puts the version in the core library's soname, so that a shim loads only the core it was linked to.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let version = env!("CARGO_PKG_VERSION");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libskein.so.{version}");
}
