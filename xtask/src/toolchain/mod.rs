//! The compilers that make the installed tree: this machine's own, or a set that links for an old
//! glibc, on this architecture or another. Knows nothing of what is compiled.

mod conda;
mod rust_std;

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::{shell, system};
use conda::Environment;
pub use conda::can_fetch;

/// The oldest glibc that a portable tree runs on: that of RHEL 8.
pub const GLIBC: (u32, u32) = (2, 28);

/// The GCC of RHEL 8. A gfortran reads the modules of an earlier one, and not always of a later one.
const GCC: &str = "8.5";

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// A set of compilers. The default one is this machine's own.
#[derive(Default)]
pub struct Toolchain(Option<Portable>);

struct Portable {
    /// For this machine's architecture: the old glibc, and the old gfortran.
    home: Environment,
    cross: Option<Cross>,
}

/// What another architecture needs as well.
struct Cross {
    compilers: Environment,
    /// Where Rust's standard library is, unless rustc has it.
    rust_std: Option<PathBuf>,
    emulator: PathBuf,
}

impl Portable {
    fn target(&self) -> &Environment {
        self.cross.as_ref().map_or(&self.home, |cross| &cross.compilers)
    }

    fn triple(&self) -> String {
        triple(self.target().arch)
    }

    fn compiler(&self) -> PathBuf {
        self.cross.as_ref().map_or("cc".into(), |cross| cross.compilers.tool("gcc"))
    }

    /// This machine's compiler looks in its own directories too, so ours must come first.
    fn flags(&self) -> Vec<String> {
        let (root, libraries) = (self.target().system_root(), self.home.prefix.join("lib"));
        let (root, libraries) = (root.display(), libraries.display());
        match self.cross {
            Some(_) => Vec::new(),
            None => vec![
                format!("--sysroot={root}"),
                format!("-B{root}/usr/lib64"),
                format!("-L{root}/usr/lib64"),
                format!("-L{libraries}"),
            ],
        }
    }

    fn rust_flags(&self) -> Vec<String> {
        // A library could otherwise import a function that the old glibc lacks.
        let flags = self.flags().into_iter().chain(["-Wl,-z,defs".into()]);
        let mut flags: Vec<_> = flags.map(|flag| format!("-Clink-arg={flag}")).collect();
        if let Some(cross) = &self.cross {
            flags.push(format!("-Clinker={}", self.compiler().display()));
            flags.extend(cross.rust_std.iter().map(|it| format!("--sysroot={}", it.display())));
        }
        flags
    }
}

fn triple(arch: &str) -> String {
    format!("{arch}-unknown-linux-gnu")
}

/// `cargo xtask toolchain [ARCH]`: fetches what `dist` would.
pub fn run(arguments: &[&str]) -> Result<()> {
    match arguments {
        [] => Toolchain::portable(ARCH).map(drop),
        [arch] => Toolchain::portable(arch).map(drop),
        _ => bail!("usage: cargo xtask toolchain [ARCH]"),
    }
}

impl Toolchain {
    /// The compilers for [`GLIBC`] on `arch`. The first call fetches them.
    pub fn portable(arch: &str) -> Result<Toolchain> {
        let known = |arch: &str| {
            let found = ARCHITECTURES.into_iter().find(|it| *it == arch);
            found.with_context(|| {
                format!("there is no toolchain for `{arch}`, only for x86_64 and aarch64")
            })
        };
        let (home, arch) = (known(ARCH)?, known(arch)?);
        let emulator = (arch != home).then(|| emulator(arch)).transpose()?;
        let home = Environment::fetch(home, &format!("={GCC}"), &["libgcc".into()])?;
        let cross = |emulator| {
            let source = rust_std::source_package(&triple(arch))?;
            let compilers = Environment::fetch(arch, "", source.as_slice())?;
            let built = source.map(|_| rust_std::build(&compilers, &triple(arch)));
            anyhow::Ok(Cross { rust_std: built.transpose()?, compilers, emulator })
        };
        Ok(Toolchain(Some(Portable { cross: emulator.map(cross).transpose()?, home })))
    }

    fn cross(&self) -> Option<&Cross> {
        self.0.as_ref()?.cross.as_ref()
    }

    /// The architecture that this toolchain builds for.
    pub fn arch(&self) -> &'static str {
        self.0.as_ref().map_or(ARCH, |it| it.target().arch)
    }

    /// The directory that holds cargo's output directory for each profile.
    pub fn target_dir(&self) -> PathBuf {
        shell::target_dir().join(self.0.as_ref().map(Portable::triple).unwrap_or_default())
    }

    /// The C compiler, which links too.
    pub fn cc(&self) -> Command {
        let Some(portable) = &self.0 else { return Command::new("cc") };
        let mut cc = Command::new(portable.compiler());
        cc.args(portable.flags());
        cc
    }

    /// The compiler whose Fortran modules are installed, if it is not this machine's.
    pub fn gfortran(&self) -> Option<PathBuf> {
        self.0.as_ref().map(|it| it.home.tool("gfortran"))
    }

    /// A compiler for another architecture, such as `g++`, if it builds for one.
    pub fn cross_compiler(&self, name: &str) -> Option<PathBuf> {
        self.cross().map(|cross| cross.compilers.tool(name))
    }

    /// The emulator and the libraries that run its programs, if it builds for another architecture.
    pub fn emulation(&self) -> Option<(&Path, PathBuf)> {
        self.cross().map(|cross| (&*cross.emulator, cross.compilers.system_root()))
    }

    /// The command that runs a program which this toolchain has built.
    pub fn command(&self, program: &Path) -> Command {
        let Some((emulator, root)) = self.emulation() else { return Command::new(program) };
        let mut command = Command::new(emulator);
        command.arg("-L").arg(root).arg(program);
        command
    }

    /// rustc, for a crate that cargo does not build.
    pub fn rustc(&self) -> Command {
        let mut rustc = shell::rustc();
        if let Some(portable) = &self.0 {
            rustc.arg("--target").arg(portable.triple()).args(portable.rust_flags());
        }
        rustc
    }

    /// Makes a cargo command use this toolchain, also for the C in crates. `verbs` says if rdma-sys
    /// is built.
    pub fn configure(&self, cargo: &mut Command, verbs: bool) -> Result<()> {
        let Some(portable) = &self.0 else { return Ok(()) };
        let (triple, target) = (portable.triple(), portable.target());
        let variable = |name: &str| format!("{name}_{}", triple.replace('-', "_"));
        let quoted = |words: &[String]| shlex::try_join(words.iter().map(String::as_str));
        // These replace the user's flags, which may be for this machine's processor alone.
        cargo.arg("--target").arg(&triple);
        cargo.env("CARGO_ENCODED_RUSTFLAGS", portable.rust_flags().join("\x1f"));
        cargo.env_remove("CFLAGS").env("CC_SHELL_ESCAPED_FLAGS", "1");
        cargo.env(variable("CC"), portable.compiler());
        cargo.env(variable("CFLAGS"), quoted(&portable.flags())?);
        cargo.env(variable("AR"), target.tool("ar"));
        if verbs {
            cargo.env(variable("PKG_CONFIG_PATH"), verbs_headers(&target.prefix)?);
        }
        if self.cross().is_some() {
            // rdma-core's headers are the same everywhere, but those that they include are not.
            let root = format!("--sysroot={}", target.system_root().display());
            let headers = quoted(&[root, "-idirafter/usr/include".into()])?;
            cargo.env(variable("BINDGEN_EXTRA_CLANG_ARGS"), headers);
            cargo.env(variable("PKG_CONFIG_ALLOW_CROSS"), "1");
        }
        Ok(())
    }
}

/// A directory in which pkg-config finds rdma-core's headers, and no library. The tree loads
/// libibverbs at run time, and the directory of this machine's would bring its glibc along.
fn verbs_headers(prefix: &Path) -> Result<PathBuf> {
    let dir = prefix.join("verbs");
    fs::create_dir_all(&dir)?;
    for name in ["libibverbs", "librdmacm"] {
        let program = std::env::var_os("PKG_CONFIG").unwrap_or("pkg-config".into());
        let ask = |query| shell::output(Command::new(&program).args([query, name]));
        let (version, flags) = (ask("--modversion")?, ask("--cflags")?);
        let text =
            format!("Name: {name}\nDescription: headers\nVersion: {version}\nCflags: {flags}\n");
        let path = dir.join(format!("{name}.pc"));
        // Another build may be reading the file, so it is written only if it has changed.
        if !fs::read_to_string(&path).is_ok_and(|old| old == text) {
            fs::write(path, text)?;
        }
    }
    Ok(dir)
}

/// Finds a statically linked QEMU, since the variables that a job sets for the loader must reach
/// only its programs.
fn emulator(arch: &str) -> Result<PathBuf> {
    system::find(&format!("qemu-{arch}-static")).with_context(|| {
        format!("programs for {arch} need {}", system::remedy(&[&system::QEMU_USER]))
    })
}
