//! What the flags and parameters ask of snapshots, checked before anything starts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;
use opal::help::Result;
use opal::mca::Settings;

use crate::cli::Load;
use crate::cli::{self, Options};
use crate::error;
use crate::sys::absolute;

#[derive(Debug, Clone)]
pub struct Config {
    /// The checkpoint directory, as an absolute path.
    pub base: PathBuf,
    /// The name of the job's directory under `base`, if the user chose one.
    pub reference: Option<String>,
    pub period: Option<Duration>,
    pub signal: Option<Signal>,
    /// The snapshot that a restarted job starts from.
    pub load: Option<Load>,
}

impl Config {
    /// Checks the snapshot settings, and returns `None` if the job takes no snapshots.
    pub fn new(options: &Options, settings: &Settings) -> Result<Option<Self>> {
        let period = settings.snapc_base_period.as_deref().map(cli::seconds).transpose();
        let period = period.map_err(|error| error.at("--checkpoint-every"))?.flatten();
        let signal = settings.snapc_base_signal.as_deref().map(signal).transpose();
        let signal = signal.map_err(|error| error.at("--checkpoint-on-signal"))?;
        let reference = settings.sstore_base_global_snapshot_ref.clone();
        let load = options.sstore_load.clone();

        let base = match &load {
            Some(load) => load.global.parent().unwrap_or(&load.global).to_owned(),
            None if settings.sstore_base_global_snapshot_dir.is_some()
                || settings.ft_cr_enabled =>
            {
                base(settings)?
            }
            None if period.is_none() && signal.is_none() => return Ok(None),
            None => {
                let flag = if period.is_some() { "every" } else { "on-signal" };
                return Err(error!(
                    "--checkpoint-{flag} needs a place for the snapshots; add --checkpoint-dir DIR"
                ));
            }
        };
        if let Some(name) = reference.as_ref().filter(|_| load.is_none()) {
            let at = "sstore_base_global_snapshot_ref";
            if Path::new(name).file_name() != Some(name.as_ref()) {
                return Err(error!("{at}: \"{name}\" is a path; write a plain name"));
            }
            if base.join(name).exists() {
                return Err(error!(
                    "{at}: {} exists; choose another name, or resume that job with {}",
                    base.join(name).display(),
                    super::restart::restart_command(&base.join(name))
                ));
            }
        }
        Ok(Some(Self { base, reference, period, signal, load }))
    }
}

/// The checkpoint directory that the parameters name, or else the user's home.
pub fn base(settings: &Settings) -> Result<PathBuf> {
    let given = settings.sstore_base_global_snapshot_dir.as_ref().map(PathBuf::from);
    let path = given.or_else(std::env::home_dir);
    absolute(&path.ok_or_else(|| error!("there is no home directory; add --checkpoint-dir DIR"))?)
}

/// Reads a signal's name, with or without SIG, or its number.
fn signal(text: &str) -> Result<Signal> {
    use Signal::*;
    const USABLE: [Signal; 10] =
        [SIGUSR1, SIGUSR2, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGALRM, SIGURG, SIGXCPU, SIGPWR];
    crate::sys::parse_signal(text).filter(|signal| USABLE.contains(signal)).ok_or_else(|| {
        let names = USABLE.map(|signal| &signal.as_str()[3..]).join(", ");
        error!("\"{text:.40}\" cannot ask for a snapshot; write one of {names}")
    })
}
