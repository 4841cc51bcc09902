//! The placement that the info keys of a spawn ask for. Knows no host.

use opal::help::Result;
use opal::mca::Settings;

use super::policy::Policy;
use crate::cli::{Options, apply_named, boolean, unsupported};
use crate::proto::rank::SpawnApp;
use crate::ras::{HostEntry, parse_hostfile, parse_hosts};

#[derive(Default)]
pub struct SpawnKeys {
    /// The hosts that the spawn may use. If there are none, it may use all of the job's.
    pub hosts: Vec<HostEntry>,
    /// Whether the counts in `hosts` add to those hosts' slots.
    pub adds_slots: bool,
    /// Set if a key maps, ranks or binds.
    pub policy: Option<Policy>,
}

impl SpawnKeys {
    pub fn of(app: &SpawnApp) -> Result<Self> {
        let (mut keys, mut options, mut listed) = (Self::default(), Options::default(), None);
        for (name, text) in &app.hostfiles {
            keys.hosts.extend(parse_hostfile(text, name)?);
        }
        for (key, value) in &app.keys {
            let value = value.to_string_lossy();
            let value = value.trim();
            let mut flag = |flag, value: &str| apply_named(&mut options, flag, value);
            let key_name = SpawnApp::plain_key(key);
            keys.adds_slots |= key_name.starts_with("add_host");
            let read = match key_name.as_str() {
                _ if value.is_empty() => Ok(()),
                "host" | "hosts" | "add_host" => {
                    listed.get_or_insert(Vec::new()).extend(parse_hosts(value, key)?);
                    Ok(())
                }
                "map_by" | "mapby" => flag("--map-by", value),
                "rank_by" | "rankby" => flag("--rank-by", value),
                "bind_to" | "bindto" => flag("--bind-to", value),
                "npernode" => flag("-N", value),
                "ppr" => flag("--ppr", value),
                "pernode" => {
                    boolean(value).and_then(|on| if on { flag("-N", "1") } else { Ok(()) })
                }
                "mapper" if value == "seq" => flag("--map-by", value),
                "mapper" if !matches!(value, "round_robin" | "ppr") => {
                    Err(unsupported("use the key map_by"))
                }
                "ompi_stdin_target" | "stdin_tgt" if value != "none" => {
                    Err(unsupported("send the children their input in messages"))
                }
                "ompi_non_mpi" | "non_pmi" if boolean(value) != Ok(false) => {
                    Err(unsupported("start such a program with fork or system"))
                }
                _ => Ok(()),
            };
            read.map_err(|error| error.at(format_args!("the info key {key}")))?;
        }
        // As on the command line, a list chooses among the hosts of a file.
        keys.hosts = listed.unwrap_or(keys.hosts);
        if !options.repeated.is_empty() {
            let policy = Policy::new(&options, &Settings::default())?;
            if policy.rankfile.is_some() || options.sequence_file(&Settings::default()).is_some() {
                return Err(unsupported("use the key hostfile").at("a file in the info key map_by"));
            }
            keys.policy = Some(policy);
        }
        Ok(keys)
    }
}
