//! Tells the user about a program that was built for another MPI: that it runs on its own library,
//! or that it has failed because our library lacks something.
//!
//! Only the dynamic loader knows whether an import is really needed, and it says so in fixed words:
//! at start-up, at the first call of a lazily bound function, or through `dlerror`. So its words are
//! looked for in the ranks' output, which costs a program's start nothing and raises no false alarm.

use memchr::memmem;

use crate::cli::Options;

/// How the names of the symbols of MPICH's and Intel MPI's libraries begin, in lower case and
/// without leading underscores. Those that begin with `z` are of the C++ bindings.
const SYMBOL_PREFIXES: &[&str] = &[
    "mpi", "pmpi", "qmpi", "mpl_", "adio", "i_mpi", "impi_", "pmi_", "zn3mpi", "znk3mpi",
    "zn4pmpi", "znk4pmpi", "ztin3mpi", "ztvn3mpi",
];
/// How the file names of those libraries begin.
const LIBRARY_PREFIXES: &[&str] = &["libmpi", "libfmpich", "libmpl.", "libopa."];

/// How much of the end of each piece of output is searched. The loader's message is among a process's
/// last words, and bulk output should not pay for the search.
const LAST_BYTES: usize = 4 << 10;
/// The longest name that is looked for beside the loader's words.
const NAME_LIMIT: usize = 256;

pub struct Prebuilt {
    redirects: bool,
    /// Whether traffic between hosts must be encrypted, which another library would not do.
    encrypts: bool,
    /// Whether the user has yet to be told that a program runs on its own library.
    is_notice_pending: bool,
    /// A line about the first thing that the loader could not find, with the remedy.
    missing: Option<String>,
}

impl Prebuilt {
    pub fn new(options: &Options, encrypts: bool) -> Self {
        Self {
            redirects: !options.no_redirect,
            encrypts,
            is_notice_pending: !options.quiet,
            missing: None,
        }
    }

    /// The error for a job on another MPI library that uses several hosts, or `None` if that is
    /// allowed.
    pub fn multi_host_refusal(&self) -> Option<&'static str> {
        self.encrypts.then_some(
            "this program runs on its own MPI library, which would not encrypt its messages; \
             rebuild it with mpicc, or leave out --encrypt",
        )
    }

    /// The line that says that the job runs on another library. It is given once.
    pub fn notice(&mut self) -> Option<String> {
        let why = match self.redirects {
            true => {
                "it is linked statically or does not get LD_AUDIT; to use Skein MPI, rebuild it \
                 with mpicc"
            }
            false => "--no-redirect was given",
        };
        std::mem::take(&mut self.is_notice_pending)
            .then(|| format!("this job runs on its own MPI library, not on Skein MPI, since {why}"))
    }

    /// Searches a piece of a rank's output for the loader's message about something missing.
    pub fn watch(&mut self, output: &[u8]) {
        if self.redirects && self.missing.is_none() {
            self.missing = missing(&output[output.len().saturating_sub(LAST_BYTES)..]);
        }
    }

    /// The line about what the loader could not find, which may explain a failure. It may be empty.
    pub fn explanation(&self) -> &str {
        self.missing.as_deref().unwrap_or_default()
    }
}

fn missing(output: &[u8]) -> Option<String> {
    let has_prefix = |name: &str, prefixes: &[&str]| {
        let name = name.trim_start_matches('_').to_ascii_lowercase();
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    // Open MPI's library is refused by the redirect, which has its own message.
    let is_library = |name: &str| has_prefix(name, LIBRARY_PREFIXES) && !name.contains(".so.40");
    let symbol = || {
        let found = around(output, "undefined symbol: ").map(|(_, symbol)| symbol);
        { found }.find(|it| has_prefix(it, SYMBOL_PREFIXES)).map(|it| format!("the symbol {it}"))
    };
    let version = || {
        let found = around(output, ": version `").find(|(library, _)| is_library(library));
        found.map(|(library, version)| format!("version {version} of {library}"))
    };
    let library = || {
        let found = around(output, ": cannot open shared object file").map(|(library, _)| library);
        { found }.find(|it| is_library(it)).map(|it| format!("the library {it}"))
    };
    let needed = symbol().or_else(version).or_else(library)?;
    Some(format!(
        "the program needs {needed}, which Skein MPI lacks; rebuild it with Skein MPI's mpicc, or \
         add --no-redirect to run it on the MPI library that it was built with"
    ))
}

/// The names right before and right after each place where `output` has `words`.
fn around<'a>(output: &'a [u8], words: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.".contains(byte);
    memmem::find_iter(output, words).filter_map(move |at| {
        let (before, after) = (&output[..at], &output[at + words.len()..]);
        let start = at - before.iter().rev().take(NAME_LIMIT).take_while(is_in_name).count();
        let len = after.iter().take(NAME_LIMIT).take_while(is_in_name).count();
        str::from_utf8(&before[start..]).ok().zip(str::from_utf8(&after[..len]).ok())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_mpi_library_lacks_is_named() {
        for (output, needed) in [
            ("./a: symbol lookup error: ./a: undefined symbol: MPIX_New\n", "symbol MPIX_New,"),
            (
                "ImportError: /x.so: undefined symbol: _ZN3MPI4Comm4FreeEv",
                "symbol _ZN3MPI4Comm4FreeEv,",
            ),
            ("a: undefined symbol: __mpi_f08_MOD_x, version V1", "symbol __mpi_f08_MOD_x,"),
            (
                "a: /l/libmpi.so.12: version `IMPI_4.1' not found",
                "version IMPI_4.1 of libmpi.so.12",
            ),
            (
                "libraries: libmpi_ilp64.so.4: cannot open shared object file",
                "library libmpi_ilp64.so.4,",
            ),
        ] {
            assert!(missing(output.as_bytes()).unwrap().contains(needed), "{output}");
        }
        for output in [
            "./a: symbol lookup error: ./a: undefined symbol: compile_mpi",
            "a: /l/libc.so.6: version `GLIBC_2.38' not found (required by libmpi.so.12)",
            "libraries: libblas.so.3: cannot open shared object file",
            "libraries: libmpi.so.40: cannot open shared object file",
        ] {
            assert_eq!(missing(output.as_bytes()), None);
        }
    }
}
