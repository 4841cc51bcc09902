//! What a snapshot records of its job, so that a restart needs no other argument.

use std::path::Path;

use opal::help::Result;

use crate::plm::Plan;
use crate::proto::host::Launch;
use crate::proto::name::JobId;
use crate::ras::Allocation;
use crate::rmaps::{Map, Policy, Spread};
use crate::sstore::{Description, Program};
use crate::sys::working_directory;

/// Describes the job. The checkpoint flags are parameters, and so are recorded with the others.
pub fn describe(plan: &Plan, job: JobId, map: &Map, launch: &Launch) -> Result<Description> {
    let here = working_directory()?;
    let hosts = hosts(plan.allocation, plan.policy, map);
    let program = |(app, program): (u32, &crate::proto::host::Program)| Program {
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
    // These parameters may come from a file, which a restart need not have.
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

/// For each program, the lines of a hostfile that places its ranks as `map` does. If all programs
/// share their hosts, the first program gets all the lines, and the others get none.
fn hosts(allocation: &Allocation, policy: &Policy, map: &Map) -> Vec<Vec<String>> {
    let line = |node: u32, slots: Option<u32>| {
        let node = &allocation.nodes[node as usize];
        let words = [
            Some(node.address.clone()),
            slots.map(|slots| format!("slots={slots}")),
            node.user.as_ref().map(|user| format!("username={user}")),
            node.port.map(|port| format!("port={port}")),
            node.binding.as_ref().map(|binding| format!("binding={binding}")),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    };
    let is_shared = allocation.programs.windows(2).all(|pair| pair[0] == pair[1]);
    let mut nodes = vec![Vec::new(); allocation.programs.len()];
    for rank in &map.ranks {
        nodes[if is_shared { 0 } else { rank.app as usize }].push(rank.node);
    }
    let lines = |nodes: Vec<u32>| {
        if policy.spread == Spread::Sequence {
            return nodes.into_iter().map(|node| line(node, None)).collect();
        }
        if is_shared && !nodes.is_empty() {
            // Idle hosts stay, as spares for recovery.
            let slots = map.nodes.iter().map(|load| load.slots.max(load.ranks).max(1));
            return (0..).zip(slots).map(|(node, slots)| line(node, Some(slots))).collect();
        }
        let mut counts = vec![0; map.nodes.len()];
        nodes.iter().for_each(|&node| counts[node as usize] += 1);
        let counted = |node: u32| (node, std::mem::take(&mut counts[node as usize]));
        let firsts = nodes.into_iter().map(counted).filter(|&(_, count)| count > 0);
        firsts.map(|(node, count)| line(node, Some(count))).collect()
    };
    nodes.into_iter().map(lines).collect()
}
