//! Build, test, install and benchmark commands. This file only picks the command.

mod bench;
mod codegen;
mod demo;
mod dist;
mod emulate;
mod install;
mod shell;
mod soak;
mod system;
mod test_all;
mod toolchain;
mod verbs;
mod verbs_vm;
mod workloads;

use std::process::ExitCode;

use anyhow::{Result, bail};

use test_all::Scope;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo                            build, install under target/, and run an example on 4 ranks
  install --prefix DIR [--debug]  build and install; --debug builds without optimisation
  dist --out DIR [--arch ARCH]    write a tarball and a wheel that run on glibc 2.28 and later
  toolchain [ARCH]                fetch the old glibc and the compilers that dist builds with
  aarch64 [WORD...]               build for aarch64, and run a sample of the tests under QEMU
  check                           run the linters and a quick part of the tests
  test-all                        run the format check, the linters and every test
  workloads [NAME]                fetch other people's programs and test suites, and run them all
  soak [--kills N] [--seed S]     kill a solver at random moments, and check its results
  verbs-vm COMMAND...             run a command in a virtual machine with two verbs devices
  codegen [--check]               write the generated sources, or check that they are current
  bench                           compare speed with other MPI libraries";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    match dispatch(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(args: &[&str]) -> Result<()> {
    match args {
        ["aarch64", words @ ..] => emulate::run(words),
        ["bench", options @ ..] => bench::run(options),
        ["check"] => test_all::run(Scope::Quick),
        ["codegen"] => codegen::run(false),
        ["codegen", "--check"] => codegen::run(true),
        ["demo"] => demo::run(),
        ["dist", options @ ..] => dist::run(options),
        ["install", options @ ..] => install::run(options),
        ["soak", options @ ..] => soak::run(options),
        ["test-all"] => test_all::run(Scope::Whole),
        ["toolchain", arch @ ..] => toolchain::run(arch),
        ["verbs-vm", command @ ..] => verbs_vm::run(command),
        ["workloads", name @ ..] => workloads::run(name),
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("`{}` is not a command\n\n{USAGE}", args.join(" ")),
    }
}
