//! The manual pages and shell completions of the installed tree. The installed programs write them.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::VERSION;
use super::tree::{Mode, Tree};
use crate::toolchain::Toolchain;

const TOOLS: [&str; 8] = [
    "mpirun",
    "mpiexec",
    "oshrun",
    "ompi-ps",
    "ompi_info",
    "ompi-checkpoint",
    "ompi-restart",
    "skein-check",
];

const WRAPPERS: [&str; 5] = ["mpicc", "mpicxx", "mpifort", "mpicc_abi", "oshcc"];

pub fn install(tree: &Tree, toolchain: &Toolchain) -> Result<()> {
    for tool in TOOLS {
        for (path, flags) in [
            (format!("man/man1/{tool}.1"), &["--man"][..]),
            (format!("bash-completion/completions/{tool}"), &["--completions", "bash"]),
            (format!("zsh/site-functions/_{tool}"), &["--completions", "zsh"]),
            (format!("fish/vendor_completions.d/{tool}.fish"), &["--completions", "fish"]),
        ] {
            let text =
                printed(toolchain.command(&tree.path("bin/ompi_info")).args(flags).arg(tool))?;
            tree.write(&format!("share/{path}"), text.as_bytes(), Mode::Data)?;
        }
    }
    for wrapper in WRAPPERS {
        let help = printed(Command::new(tree.path(&format!("bin/{wrapper}"))).arg("-help"))?;
        let page = format!(
            ".TH {} 1 \"\" \"Skein MPI {VERSION}\" \"Skein MPI\"\n.SH NAME\n\
             {wrapper} \\- compile and link with Skein MPI\n.SH DESCRIPTION\n.nf\n{}.fi\n\
             .SH SEE ALSO\n.BR mpirun (1)\n",
            wrapper.to_uppercase(),
            help.replace('-', r"\-"),
        );
        tree.write(&format!("share/man/man1/{wrapper}.1"), page.as_bytes(), Mode::Data)?;
    }
    Ok(())
}

fn printed(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
