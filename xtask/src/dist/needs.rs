//! Checks that binaries need no more of a system than `manylinux_2_28` promises.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell;
use crate::toolchain::GLIBC;

const LIBRARIES: [&str; 9] = [
    "ld-linux-aarch64.so.1",
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
];

/// The newest version of each library's symbols.
const VERSIONS: [(&str, (u32, u32)); 2] = [("GLIBC_", GLIBC), ("GCC_", (7, 0))];

/// The libraries and symbols that one binary provides and needs.
#[derive(Default)]
struct Binary {
    libraries: Vec<String>,
    run_path: Vec<String>,
    versions: Vec<String>,
    exports: Vec<String>,
    /// The imported symbols with their versions, as in `gettid@GLIBC_2.30`. Weak symbols without a
    /// version are left out.
    imports: Vec<String>,
}

impl Binary {
    fn read(path: &Path) -> Result<Binary> {
        let mut readelf = Command::new("readelf");
        readelf.env("LC_ALL", "C").args(["--wide", "--dynamic", "--dyn-syms", "--version-info"]);
        let (mut binary, listing) = (Binary::default(), shell::output(readelf.arg(path))?);
        for line in listing.lines() {
            let bracketed = line.split(['[', ']']).nth(1).unwrap_or_default();
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, "(NEEDED)", ..] => binary.libraries.push(bracketed.into()),
                [_, "(RPATH)" | "(RUNPATH)", ..] => {
                    binary.run_path.extend(bracketed.split(':').map(String::from));
                }
                // An old loader ignores packed relocations, and the program then crashes.
                [_, "(RELR)", ..] => binary.versions.push("GLIBC_ABI_DT_RELR".into()),
                [_, "Name:", version, "Flags:", ..] => binary.versions.push(version.into()),
                [_, _, _, _, "WEAK", _, "UND", name, ..] if !name.contains('@') => {}
                [_, _, _, _, _, _, "UND", name, ..] => binary.imports.push(name.into()),
                [_, _, _, _, "GLOBAL" | "WEAK", _, _, name] => binary.exports.push(name.into()),
                _ => {}
            }
        }
        Ok(binary)
    }
}

fn is_promised(version: &str) -> bool {
    VERSIONS.iter().any(|&(start, newest)| {
        let Some(numbers) = version.strip_prefix(start) else { return false };
        let mut numbers = numbers.split('.').map(|number| number.parse().ok());
        let (major, minor) = (numbers.next().flatten(), numbers.next().flatten());
        major.zip(minor).is_some_and(|it| it <= newest)
    })
}

/// Fails, and names each excess need, unless the binaries among `files` need only each other and
/// what every system with that glibc has.
pub fn check(files: &[PathBuf]) -> Result<()> {
    let mut binaries = Vec::new();
    for file in files.iter().filter(|file| !file.is_symlink()) {
        if std::fs::read(file)?.starts_with(b"\x7fELF") {
            binaries.push((file, Binary::read(file)?));
        }
    }
    let exports: HashSet<&String> = binaries.iter().flat_map(|(_, it)| &it.exports).collect();
    let is_there =
        |name: &str| LIBRARIES.contains(&name) || files.iter().any(|it| it.ends_with(name));
    let mut faults = String::new();
    for (file, binary) in &binaries {
        let libraries = binary.libraries.iter().filter(|it| !is_there(it));
        let directories = binary.run_path.iter().filter(|it| !it.starts_with("$ORIGIN"));
        let versions = binary.versions.iter().filter(|it| !is_promised(it));
        let imports = binary.imports.iter().filter(|name| match name.split_once('@') {
            Some((_, version)) => !is_promised(version),
            None => !exports.contains(name),
        });
        let excess = libraries.chain(directories).chain(versions).chain(imports);
        let excess: Vec<&str> = excess.map(String::as_str).collect();
        if !excess.is_empty() {
            faults += &format!("\n  {} needs {}", file.display(), excess.join(", "));
        }
    }
    ensure!(
        faults.is_empty(),
        "nothing was packed, because it would not run on glibc {}.{}:{faults}\n\
         Look newer functions up at run time, or make their system calls directly",
        GLIBC.0,
        GLIBC.1
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn whatever_an_old_system_lacks_is_refused_by_name() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let link = |name: &str, source: &str, flags: &[&str]| {
            fs::write(dir.path().join("source.c"), source)?;
            let mut cc = Command::new("cc");
            cc.current_dir(&dir).args(["-shared", "-fPIC", "-nostdlib", "source.c", "-o", name]);
            shell::run(cc.arg(format!("-Wl,-soname,{name}")).args(flags))?;
            anyhow::Ok(dir.path().join(name))
        };
        fs::write(dir.path().join("versions"), "GLIBC_2.9 { old; }; GLIBC_2.30 { new; };")?;
        link(
            "libc.so.6",
            "void old(void) {} void new(void) {}",
            &["-Wl,--version-script=versions"],
        )?;
        let other = link("libother.so", "void other(void) {}", &[])?;
        let calling = |name: &str, flags: &[&str]| {
            let source = format!("void {name}(void); void call(void) {{ {name}(); }}");
            link("libuser.so", &source, flags)
        };
        check(&[calling("old", &["libc.so.6", "-Wl,-rpath,$ORIGIN"])?])?;
        check(&[calling("other", &["libother.so"])?, other])?;
        for (name, flags, named) in [
            ("new", &["libc.so.6"][..], "needs GLIBC_2.30, new@GLIBC_2.30"),
            ("unknown", &[], "needs unknown"),
            ("other", &["libother.so"], "needs libother.so"),
            ("old", &["libc.so.6", "-Wl,-rpath,/opt/build"], "needs /opt/build"),
        ] {
            let refusal = check(&[calling(name, flags)?]).unwrap_err().to_string();
            assert!(refusal.contains(named), "{refusal}");
        }
        Ok(())
    }
}
