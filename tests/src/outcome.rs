//! What a finished job did, and the assertions that tests make about it.

use std::fmt::{self, Display};
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Result, ensure};

use crate::{prefix, tree};

/// A finished job. Each assertion's error shows the command and the end of its output.
#[must_use]
pub struct Outcome {
    pub(crate) command: String,
    /// How the command ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    pub(crate) loader_traces: Vec<String>,
}

impl Outcome {
    /// Asserts `holds`, where `expected` says in words what should be so.
    pub fn check(&self, holds: bool, expected: impl Display) -> Result<()> {
        ensure!(holds, "expected {expected}: {self}");
        Ok(())
    }

    /// Asserts the exit status.
    pub fn exited(&self, code: i32) -> Result<()> {
        self.check(self.status.code() == Some(code), format_args!("exit status {code}"))
    }

    /// Asserts that the command failed, with each of `words` in its standard error.
    pub fn failed_saying(&self, words: &[&str]) -> Result<()> {
        self.check(!self.status.success(), "a failure")?;
        let said = words.iter().all(|word| self.stderr.contains(word));
        self.check(said, format_args!("a message with {words:?}"))
    }

    /// Asserts that each rank of a program that uses `check.h` reached `test_finish` on our
    /// library, and that the job succeeded with nothing on standard error.
    pub fn passed(&self, ranks: usize) -> Result<()> {
        self.exited(0)?;
        let library = if tree::peer().is_some() { "" } else { "Skein MPI" };
        for rank in 0..ranks {
            let line = format!("rank {rank} of {ranks} passed on {library}");
            self.check(self.stdout.matches(&line).count() == 1, format_args!("{line:?} once"))?;
        }
        self.check(self.stderr.is_empty() || tree::peer().is_some(), "nothing on standard error")
    }

    /// Asserts that `ranks` processes loaded our core library, and that none loaded an MPI library
    /// from elsewhere. The job must have used [`Job::trace_loader`](crate::Job::trace_loader).
    pub fn loaded_skein(&self, ranks: usize) -> Result<()> {
        let cores = self.processes_on_skein()?;
        self.check(cores == ranks, format_args!("{ranks} processes on our library, not {cores}"))
    }

    /// Counts the processes that loaded our core library, and asserts that none loaded an MPI
    /// library from elsewhere. It serves jobs that start more processes than their ranks.
    pub fn processes_on_skein(&self) -> Result<usize> {
        let ours = prefix()?.join("lib");
        let lines = self.loader_traces.iter().flat_map(|trace| trace.lines());
        let mut cores = 0;
        for (_, path) in lines.filter_map(|line| line.split_once("calling init: ")) {
            let name = path.rsplit('/').next().unwrap_or(path);
            // MPICH's C++ bindings are a layer over the C interface, and programs keep their own.
            let is_bindings = name.starts_with("libmpicxx") || name.starts_with("libmpichcxx");
            if name.starts_with("libmpi") && !is_bindings || name.starts_with("libskein.so") {
                let is_ours = Path::new(path).starts_with(&ours);
                self.check(is_ours, format_args!("our library in place of {path}"))?;
                cores += usize::from(name.starts_with("libskein.so"));
            }
        }
        Ok(cores)
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 40;
        writeln!(f, "`{}` ended with {}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            for line in text.lines().skip(text.lines().count().saturating_sub(SHOWN)) {
                writeln!(f, "  {name}| {line}")?;
            }
        }
        Ok(())
    }
}
