//! Whether this machine can build the feature `verbs`, and what to install if it cannot.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Result, bail};

use crate::system::{self, Need};

/// If this variable is 0 the build leaves verbs out. If it is 1 the build includes them without
/// checking for their headers.
pub const VARIABLE: &str = "SKEIN_BUILD_VERBS";

/// Whether a build has InfiniBand and RoCE.
pub enum Support {
    On,
    /// Turned off by [`VARIABLE`].
    Declined,
    /// Verbs cannot be built. The text says what is missing, and how to get it.
    Missing(String),
}

impl Support {
    pub fn find() -> Result<Support> {
        match &*env::var_os(VARIABLE).unwrap_or_default().to_string_lossy() {
            "" => {}
            "0" => return Ok(Support::Declined),
            "1" => return Ok(Support::On),
            other => bail!("{VARIABLE} must be 0 or 1, not `{other}`"),
        }
        // The versions are the ones that rdma-sys asks for: rdma-core 28.
        let needs = [
            (&system::PKG_CONFIG, system::PKG_CONFIG.on_path()),
            (&system::IBVERBS, has_package("libibverbs >= 1.8.28")),
            (&system::RDMACM, has_package("librdmacm >= 1.2.28")),
            (&system::LIBCLANG, has_libclang()),
        ];
        let missing: Vec<&Need> = needs.iter().filter(|it| !it.1).map(|it| it.0).collect();
        if missing.is_empty() {
            return Ok(Support::On);
        }
        Ok(Support::Missing(format!("not found: {}", system::remedy(&missing))))
    }

    pub fn is_on(&self) -> bool {
        matches!(self, Support::On)
    }

    /// What to tell the user.
    pub fn report(&self) -> String {
        match self {
            Support::On => "InfiniBand and RoCE: built in".into(),
            Support::Declined => format!("InfiniBand and RoCE: left out by {VARIABLE}=0"),
            Support::Missing(what) => format!("InfiniBand and RoCE: left out; {what}"),
        }
    }
}

fn has_package(package: &str) -> bool {
    let mut probe = Command::new(env::var_os("PKG_CONFIG").unwrap_or_else(|| "pkg-config".into()));
    let status = probe.args(["--exists", package]).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

/// Looks where bindgen does. Only the development package has the name with no version, and the
/// library is of no use without that package's headers.
fn has_libclang() -> bool {
    if let Some(path) = env::var_os("LIBCLANG_PATH") {
        return PathBuf::from(path).exists();
    }
    let children = |dir: &PathBuf| fs::read_dir(dir).into_iter().flatten().flatten();
    let mut dirs = ["/usr/lib", "/usr/lib64", "/usr/local/lib"].map(PathBuf::from).to_vec();
    let llvm = dirs.iter().flat_map(children).map(|entry| entry.path().join("lib"));
    dirs.extend(llvm.collect::<Vec<_>>());
    dirs.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    if let Ok(output) = Command::new("llvm-config").arg("--libdir").output() {
        dirs.push(String::from_utf8_lossy(&output.stdout).trim().into());
    }
    dirs.iter().any(|dir| dir.is_absolute() && dir.join("libclang.so").exists())
}
