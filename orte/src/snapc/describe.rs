//! What a snapshot records of its job, so that a restart needs no other argument.

use std::path::Path;

use opal::help::Result;

use crate::name::JobId;
use crate::plm::message::Launch;
use crate::plm::{Plan, working_directory};
use crate::restart::record;
use crate::rmaps::Map;
use crate::sstore::{Description, Program};

/// The checkpoint flags are parameters, and so are recorded with the others.
pub fn describe(plan: &Plan, job: JobId, map: &Map, launch: &Launch) -> Result<Description> {
    let here = working_directory()?;
    let hosts = record::hosts(plan.allocation, plan.policy, map);
    let program = |(app, program): (u32, &crate::plm::message::Program)| Program {
        argv: program.argv.clone(),
        environment: program.environment.clone(),
        directory: match &program.directory {
            Some(directory) => Path::new(&here).join(directory),
            None => here.clone().into(),
        },
        path: program.path.clone(),
        count: map.ranks.iter().filter(|placement| placement.app == app).count() as u32,
        hosts: hosts[app as usize].clone(),
    };
    let mut parameters: Vec<(String, String)> = Vec::new();
    for (name, value) in plan.settings.for_other_hosts(&[]) {
        parameters.retain(|(known, _)| *known != name);
        parameters.push((name, value));
    }
    // These may come from a file, which a restart need not have.
    let settings = plan.settings;
    for (name, value) in [
        ("snapc_base_period", &settings.snapc_base_period),
        ("snapc_base_signal", &settings.snapc_base_signal),
    ] {
        parameters.retain(|(known, _)| known != name);
        parameters.extend(value.clone().map(|value| (name.into(), value)));
    }
    let mut take = |name| {
        let at = parameters.iter().position(|(known, _)| known == name)?;
        Some(parameters.remove(at).1)
    };
    let (am, tune) = (take("mca_base_param_file_prefix"), take("mca_base_envar_file_prefix"));
    let programs: Vec<_> = (0..).zip(&launch.programs).map(program).collect();
    let directory = Some(here.into()).filter(|here| *here != programs[0].directory);
    let flags = plan.options.repeated.clone();
    Ok(Description { job, programs, parameters, am, tune, flags, directory })
}
