//! The command line of `ompi-restart`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use opal::help::Result;

use crate::cli::page::{Entry, Page};
use crate::cli::{appfile, kept_path};
use crate::error;
use crate::util::split_assignment;

pub const PAGE: Page = Page {
    name: "ompi-restart",
    summary: "resume a job from a snapshot",
    usage: "[FLAGS] DIR",
    about: "Resumes a job from its newest good snapshot. DIR is a checkpoint directory, whose newest job is\n\
            taken, or one job's directory in it. It runs on the allocation's hosts, or else on its first ones.",
    flags: &[
        Entry::new("--seq -s", "N", "resume from snapshot N (-1: the newest good one)"),
        Entry::new("--rerun", "", "run a job that has finished again, from its snapshot"),
        Entry::new("--keep", "PATH", "leave this file or directory as it is, and do not undo it"),
        Entry::new("--hostfile --machinefile", "FILE", "run on these hosts"),
        Entry::new("--oversubscribe", "", "allow more ranks than slots"),
        Entry::new(
            "--mca --gmca",
            "NAME VALUE",
            "set a parameter, in place of the job's own value",
        ),
        Entry::new("--mpirun_opts --mpirun-opts", "FLAGS", "give mpirun these flags too"),
        Entry::new("--info -i", "", "describe the job, check its snapshots, and start nothing"),
        Entry::new("--apponly -a", "", "write restart-appfile, print its path, and start nothing"),
        Entry::new("--showme", "", "write it, print mpirun's command, and start nothing"),
        Entry::new("--verbose -v", "", "print that command, and run it"),
        Entry::new("--fork", "", "accepted, with no effect"),
        Entry::new("--version -V", "", "print the version"),
        Entry::HELP,
    ],
};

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

#[derive(Debug, Default, Clone)]
pub struct Request {
    pub action: Action,
    pub directory: PathBuf,
    pub seq: Option<u64>,
    pub rerun: bool,
    pub verbose: bool,
    /// The flags for `mpirun`, which follow the job's own.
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
    /// The same request as arguments, for the `ompi-restart` of another build.
    pub fn words(&self) -> Vec<OsString> {
        let switches = [
            ("--info", self.action == Action::Info),
            ("--apponly", self.action == Action::AppOnly),
            ("--showme", self.action == Action::Show),
            ("--verbose", self.verbose),
            ("--rerun", self.rerun),
        ];
        let mut words = Vec::from_iter(switches.iter().filter(|it| it.1).map(|it| it.0.into()));
        words.extend(self.seq.map(|seq| format!("--seq={seq}").into()));
        if !self.flags.is_empty() {
            words.extend(["--mpirun_opts".into(), super::line(&self.flags).into()]);
        }
        words.push(self.directory.clone().into());
        words
    }

    fn apply(&mut self, word: &OsStr, rest: &mut impl Iterator<Item = OsString>) -> Result<()> {
        let (flag, attached) = split_assignment(word);
        let (flag, mut attached) = (flag.to_string_lossy(), attached.map(OsStr::to_owned));
        let mut value = |takes: &str| {
            let value = attached.take().or_else(|| rest.next());
            value.ok_or_else(|| error!("{flag} lacks a value; write {flag} {takes}"))
        };
        match PAGE.flag(&flag)?.unwrap_or_default() {
            "--seq" => self.seq = seq(&value("N")?.to_string_lossy())?,
            "--hostfile" => {
                // `mpirun` starts in the job's directory, which need not be ours.
                let path = std::path::absolute(value("FILE")?);
                let path = path.map_err(|error| error!("{flag}: {error}; name a file"))?;
                self.flags.extend(["--hostfile".into(), path.into()]);
            }
            "--keep" => {
                self.flags
                    .extend(["--keep-file".into(), kept_path(value("PATH")?.as_ref())?.into()]);
            }
            "--oversubscribe" => self.flags.push("--oversubscribe".into()),
            "--mca" => {
                self.flags.extend(["--mca".into(), value("NAME VALUE")?, value("NAME VALUE")?]);
            }
            "--mpirun_opts" => {
                let words = appfile::split(&value("FLAGS")?.to_string_lossy());
                self.flags.extend(words.map_err(|error| error.at(&flag))?);
            }
            "--info" => self.action = Action::Info,
            "--apponly" => self.action = Action::AppOnly,
            "--showme" => self.action = Action::Show,
            "--verbose" => self.verbose = true,
            "--rerun" => self.rerun = true,
            "--fork" => {}
            "--version" => self.action = Action::Version,
            _ => self.action = Action::Help,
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
