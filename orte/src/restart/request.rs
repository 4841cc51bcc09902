//! The command line of `ompi-restart`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use opal::help::{Result, nearest};

use crate::{appfile, error};

pub const HELP: &str = "\
Usage: ompi-restart [FLAGS] DIR
Resumes a job from its newest good snapshot. DIR is a checkpoint directory, whose newest job is
taken, or one job's directory in it.

  -s, --seq N           resume from snapshot N (-1: the newest good one)
  --hostfile FILE       run on these hosts (also --machinefile; default: the allocation's,
                        or else those that the job first had)
  --oversubscribe       allow more ranks than slots
  --mca NAME VALUE      set a parameter, in place of the job's own value
  --mpirun_opts FLAGS   give mpirun these flags too
  -i, --info            describe the job, check its snapshots, and start nothing
  -a, --apponly         write restart-appfile, print its path, and start nothing
  --showme              write it, print mpirun's command, and start nothing
  -v, --verbose         print that command, and run it
  --fork                accepted, with no effect
  --version             print the version
  -h, --help            print this text";

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum Action {
    #[default]
    Launch,
    Info,
    AppOnly,
    Show,
    Help,
    Version,
}

#[derive(Debug, Default)]
pub struct Request {
    pub action: Action,
    pub directory: PathBuf,
    pub seq: Option<u64>,
    pub verbose: bool,
    /// For `mpirun`, after the job's own.
    pub flags: Vec<OsString>,
}

pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Request> {
    let (mut request, mut named) = (Request::default(), Vec::new());
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        if word == "--" {
            named.extend(words.by_ref());
        } else if word.as_bytes().starts_with(b"-") {
            request.apply(&word, &mut words)?;
        } else {
            named.push(word);
        }
        if matches!(request.action, Action::Help | Action::Version) {
            return Ok(request);
        }
    }
    match &named[..] {
        [directory] if !directory.is_empty() => {
            Ok(Request { directory: directory.into(), ..request })
        }
        [_, second, ..] => Err(error!(
            "\"{}\" is a second directory; name only one, as the snapshot knows the command",
            second.display()
        )),
        _ => Err(error!("no directory is named; give the one that mpirun had as --checkpoint-dir")),
    }
}

impl Request {
    fn apply(&mut self, word: &OsStr, rest: &mut impl Iterator<Item = OsString>) -> Result<()> {
        let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
        let flag = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let mut attached = parts.next().map(|value| OsStr::from_bytes(value).to_owned());
        let mut value = |takes: &str| {
            let value = attached.take().or_else(|| rest.next());
            value.ok_or_else(|| error!("{flag} lacks a value; write {flag} {takes}"))
        };
        match flag.trim_start_matches('-') {
            "s" | "seq" => self.seq = seq(&value("N")?.to_string_lossy())?,
            "hostfile" | "machinefile" => {
                // `mpirun` starts in the job's directory, which need not be ours.
                let path = std::path::absolute(value("FILE")?);
                let path = path.map_err(|error| error!("{flag}: {error}; name a file"))?;
                self.flags.extend(["--hostfile".into(), path.into()]);
            }
            "oversubscribe" => self.flags.push("--oversubscribe".into()),
            "mca" | "gmca" => {
                self.flags.extend(["--mca".into(), value("NAME VALUE")?, value("NAME VALUE")?]);
            }
            "mpirun_opts" | "mpirun-opts" => {
                let words = appfile::split(&value("FLAGS")?.to_string_lossy());
                self.flags.extend(words.map_err(|error| error.at(&flag))?);
            }
            "i" | "info" => self.action = Action::Info,
            "a" | "apponly" => self.action = Action::AppOnly,
            "showme" => self.action = Action::Show,
            "v" | "verbose" => self.verbose = true,
            "fork" => {}
            "V" | "version" => self.action = Action::Version,
            "h" | "help" => self.action = Action::Help,
            unknown => {
                let known = HELP.split([' ', ';']).filter_map(|word| word.strip_prefix("--"));
                return Err(match nearest(unknown, known) {
                    Some(meant) => error!("there is no flag {flag}; did you mean --{meant}?"),
                    None => error!("there is no flag {flag}; ompi-restart --help lists them"),
                });
            }
        }
        attached.map_or(Ok(()), |_| Err(error!("{flag} takes no value; write it alone")))
    }
}

fn seq(text: &str) -> Result<Option<u64>> {
    match text.trim() {
        "-1" => Ok(None),
        number => number.parse().map(Some).map_err(|_| {
            error!("--seq: \"{text:.40}\" is no snapshot's number; --info lists them")
        }),
    }
}
