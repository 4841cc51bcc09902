//! The `skein-check` program: its flags, and the job that it starts. It is each of that job's ranks
//! too, and then hands over to the installed library, which has the transports and the check itself.

use std::ffi::{CStr, CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use opal::help::Result;
use opal::mca::installed_prefix;

use crate::cli::page::{Entry, Page};
use crate::{cli, client, error, util};

pub const PAGE: Page = Page {
    name: "skein-check",
    summary: "check the routes between a cluster's hosts",
    usage: "[FLAGS] [FLAGS OF MPIRUN]",
    about: "Runs a short job with verified data, and prints each pair's route, latency and bandwidth.\n\
            It starts two ranks on each host of the allocation, or on those of --host or --hostfile.\n\
            Other flags go to mpirun, such as -n, -N and --mca. It also runs as a task of srun.\n\
            A pair is marked SLOW if it is far behind the others. It is marked FAILED, and the status is 1,\n\
            if it cannot connect, stalls, delivers wrong data or misses a limit that a flag sets.",
    flags: &[
        Entry::new("--rounds", "N", "pair each host with at most N others (default: 31)"),
        Entry::new("--seconds", "N", "begin no round after this time (default: 120)"),
        Entry::new("--max-latency", "US", "fail pairs of hosts that take more microseconds"),
        Entry::new("--min-bandwidth", "MB/S", "fail pairs of hosts that carry less"),
        Entry::VERSION,
        Entry::HELP,
    ],
};

/// The seconds that the job has besides those of its rounds: to start, connect, and end a round.
const MARGIN: u32 = 180;

const CORE: &str = concat!("lib/libskein.so.", env!("CARGO_PKG_VERSION"));
/// The library's function that is one rank of the check, and gives its exit status.
const ENTRY: &CStr = c"skein_check_rank";

/// What the flags ask of the check.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Limits {
    /// The most other hosts that each host is paired with.
    pub rounds: u32,
    /// The time after which no round begins.
    pub seconds: u32,
    /// The most microseconds that a short message may take between two hosts.
    pub latency: f64,
    /// The fewest megabytes that two hosts must exchange in a second.
    pub bandwidth: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rounds: 31, seconds: 120, latency: f64::INFINITY, bandwidth: 0.0 }
    }
}

/// A command line, split into the check's own flags and those for `mpirun`.
#[derive(Debug, Default)]
struct Request {
    query: Option<&'static str>,
    limits: Limits,
    own: Vec<OsString>,
    for_mpirun: Vec<OsString>,
}

pub(crate) fn run() -> Result<ExitCode> {
    let request = parse(std::env::args_os().skip(1))?;
    if let Some(query) = request.query {
        return Ok(PAGE.answer(query));
    }
    let prefix = installed_prefix().filter(|prefix| prefix.join(CORE).exists());
    let prefix = prefix.ok_or_else(|| error!("{CORE} is missing; install the whole tree again"))?;
    if !client::is_launched() {
        let mpirun = prefix.join("bin/mpirun");
        let error = Command::new(&mpirun).args(job(request, prefix)?).exec();
        return Err(error!("cannot run {}: {error}", mpirun.display()));
    }
    if let Some(word) = request.for_mpirun.first() {
        let word = word.display();
        return Err(error!(
            "a launcher has started this rank, so {word} comes too late; leave it out"
        ));
    }
    be_a_rank(prefix.join(CORE), &request.limits)
}

fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Request> {
    let (mut request, mut words) = (Request::default(), words.into_iter());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let (name, attached) = text.split_once('=').map_or((&*text, None), |it| (it.0, Some(it.1)));
        let Ok(Some(flag)) = PAGE.flag(name) else {
            request.for_mpirun.push(word);
            continue;
        };
        if matches!(flag, "--help" | "--version") {
            return Ok(Request { query: Some(flag), ..request });
        }
        let value = attached.map(Into::into).or_else(|| words.next());
        let value = value.ok_or_else(|| error!("{flag} lacks a value; give it a number"))?;
        let (value, limits) = (value.to_string_lossy(), &mut request.limits);
        let measure = || {
            let number = value.trim().parse().ok().filter(|number| (1e-9..1e12).contains(number));
            number.ok_or_else(|| error!("\"{value:.40}\" is no limit; write a number above 0"))
        };
        match flag {
            "--rounds" => util::count(&value).map(|it| limits.rounds = it),
            "--seconds" => util::count(&value).map(|it| limits.seconds = it),
            "--max-latency" => measure().map(|it| limits.latency = it),
            _ => measure().map(|it| limits.bandwidth = it),
        }
        .map_err(|error| error.at(flag))?;
        request.own.push(format!("{flag}={value}").into());
    }
    Ok(request)
}

/// The arguments with which `mpirun` starts the ranks.
fn job(request: Request, prefix: PathBuf) -> Result<Vec<OsString>> {
    let Request { limits, own, for_mpirun: given, .. } = request;
    let options = cli::parse(given.iter().cloned())?;
    if let Some(word) = options.apps.first().and_then(|app| app.argv.first()) {
        let word = word.display();
        return Err(error!("\"{word}\" is no flag; name hosts as in --host node1,node2"));
    }
    let is_placed = options.map_by.iter().any(|policy| !policy.starts_with(':'))
        || options.per_host.or(options.per_node).is_some()
        || options.per_cpu
        || options.rankfile.is_some()
        || options.rankmap.is_some();
    let mut words = match (is_placed, options.next.count) {
        (true, _) => vec![],
        (false, Some(_)) => vec!["--map-by=node".into()],
        (false, None) => vec!["--map-by=ppr:2:node".into()],
    };
    if options.oversubscribe.is_none() {
        words.push("--oversubscribe".into());
    }
    if options.timeout.is_none() {
        words.push(format!("--timeout={}", limits.seconds + MARGIN).into());
    }
    let program = match options.prefix.unwrap_or(prefix) {
        none if none.as_os_str().is_empty() => PAGE.name.into(),
        prefix => prefix.join("bin").join(PAGE.name).into(),
    };
    Ok([words, given, vec![program], own].concat())
}

fn be_a_rank(core: PathBuf, limits: &Limits) -> Result<ExitCode> {
    let path = CString::new(core.into_os_string().into_vec()).unwrap_or_default();
    // SAFETY: the names are C strings. The library has this program's version, and so the function
    // has this signature. After a failure, `dlerror` gives a string that belongs to this thread.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        let entry = if library.is_null() { library } else { libc::dlsym(library, ENTRY.as_ptr()) };
        if entry.is_null() {
            let why = CStr::from_ptr(libc::dlerror()).to_string_lossy();
            return Err(error!("{why}; install the whole tree again"));
        }
        let entry = std::mem::transmute::<*mut libc::c_void, extern "C" fn(&Limits) -> u8>(entry);
        Ok(entry(limits).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> Result<String> {
        let words = job(parse(text.split(' ').map(OsString::from))?, "/p".into())?;
        Ok(words.join(" ".as_ref()).to_string_lossy().into())
    }

    #[test]
    fn mpirun_gets_its_flags_and_the_ranks_theirs() {
        assert_eq!(
            line("--seconds 9 -H a,b --min-bandwidth=1e3").unwrap(),
            "--map-by=ppr:2:node --oversubscribe --timeout=189 -H a,b /p/bin/skein-check \
             --seconds=9 --min-bandwidth=1e3"
        );
        assert!(line("-n 3").unwrap().starts_with("--map-by=node "));
        assert_eq!(
            line("-N 1 --timeout 5 --prefix /q").unwrap(),
            "--oversubscribe -N 1 --timeout 5 --prefix /q /q/bin/skein-check"
        );
    }

    #[test]
    fn a_bad_word_is_named() {
        for (text, expected) in [
            ("node1", "\"node1\" is no flag"),
            ("--rounds", "lacks a value"),
            ("--rounds 0", "--rounds: \"0\""),
            ("--max-latency nan", "is no limit"),
            ("--hostfiel x", "did you mean --hostfile?"),
        ] {
            assert!(line(text).unwrap_err().to_string().contains(expected), "{text}");
        }
    }
}
