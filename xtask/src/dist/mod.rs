//! `cargo xtask dist`: a portable tree as a tarball, and as a wheel.

mod needs;
mod wheel;

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::install::{self, Options, Profile, VERSION};
use crate::system;
use crate::toolchain::{GLIBC, Toolchain};

const USAGE: &str = "usage: cargo xtask dist --out DIR [--arch x86_64|aarch64] [--debug]";

/// Runs the command with the options that follow its name.
pub fn run(options: &[&str]) -> Result<()> {
    let Options { directory: out, profile, portable } =
        install::parse("dist", "--out", options).map_err(|it| anyhow!("{it}; {USAGE}"))?;
    system::require(&[system::READELF])?;
    fs::create_dir_all(out)
        .with_context(|| format!("choose another --out: cannot create {out}"))?;

    let toolchain = Toolchain::portable(portable.unwrap_or(ARCH))?;
    let (arch, (major, minor)) = (toolchain.arch(), GLIBC);
    let work = toolchain.target_dir().join("dist");
    fs::create_dir_all(&work)?;
    let lock = File::create(work.join("lock"))?;
    lock.lock()?;
    let tree = work.join("tree");
    if tree.exists() {
        fs::remove_dir_all(&tree)?;
    }
    install::install_with(&toolchain, &tree, profile)?;
    let alias = wheel::compile_alias(&toolchain, &work)?;

    let packed = files(&tree)?.into_iter().map(|file| tree.join(file));
    needs::check(&Vec::from_iter(packed.chain([alias.clone()])))?;
    let about = about(arch, profile);
    fs::write(tree.join("share/doc/skein/README.md"), &about)?;
    let stem = format!("skein-mpi-{VERSION}-linux-{arch}-glibc{major}.{minor}");
    let tarball = publish(Path::new(out), &format!("{stem}.tar.gz"), |file| {
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        archive.follow_symlinks(false);
        archive.mode(tar::HeaderMode::Deterministic);
        for file in files(&tree)? {
            archive.append_path_with_name(tree.join(&file), Path::new(&stem).join(file))?;
        }
        archive.into_inner()?.finish()?;
        Ok(())
    })?;
    let contents = wheel::Contents { tree: &tree, alias: &alias, about: &about, arch };
    let wheel = publish(Path::new(out), &contents.name(), |file| contents.write(file))?;
    println!("{}\n{}", tarball.display(), wheel.display());
    println!("Both run on {arch} Linux with glibc {major}.{minor} or later.");
    install::report(&toolchain)
}

/// Writes a file under a temporary name and renames it, so that nobody sees a partial file.
fn publish(out: &Path, name: &str, write: impl FnOnce(File) -> Result<()>) -> Result<PathBuf> {
    let (path, partial) = (out.join(name), out.join(format!(".{name}.partial")));
    let written = File::create(&partial).map_err(Into::into).and_then(write);
    let outcome = written.and_then(|()| Ok(fs::rename(&partial, &path)?));
    if outcome.is_err() {
        let _ = fs::remove_file(&partial);
    }
    outcome.with_context(|| format!("cannot write {}", path.display())).map(|()| path)
}

/// The files and links under `tree`, in order and relative to it.
fn files(tree: &Path) -> Result<Vec<PathBuf>> {
    let (mut found, mut directories) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(tree.join(&directory))? {
            let entry = entry?;
            let list = if entry.file_type()?.is_dir() { &mut directories } else { &mut found };
            list.push(directory.join(entry.file_name()));
        }
    }
    found.sort();
    Ok(found)
}

fn about(arch: &str, profile: Profile) -> String {
    let (major, minor) = GLIBC;
    let warning = if profile == Profile::Debug { " This build is not optimised." } else { "" };
    format!(
        "# Skein MPI {VERSION}\n\n\
         An MPI 5.0 library, an OpenSHMEM 1.5 library and an `mpirun`. It is independent of Open MPI.\n\
         It runs on {arch} Linux with glibc {major}.{minor} or later.{warning}\n\n\
         With its `bin` on your `PATH`, as that of an active virtual environment is:\n\n\
         ```sh\n\
         mpicc app.c -o app && mpirun -n 4 ./app\n\
         pip install mpi4py && mpiexec -n 2 python app.py\n\
         man mpirun\n\
         ```\n"
    )
}
