//! The text of `--display-allocation`, `--display-map` and `--report-bindings`.

use std::io::{self, BufWriter, Write};

use opal::mca::Settings;

use super::{Load, Map, Placement, ranks_by_node};
use crate::cli::{App, Options};
use crate::ras::Allocation;
use crate::sys::topology::format_list;
use crate::util::counted;

impl Map {
    /// Prints what the user asked to see of the allocation, the map and the bindings.
    pub fn display(&self, allocation: &Allocation, options: &Options, settings: &Settings) {
        // Write errors are ignored: a reader that closes the pipe is no reason to stop the job.
        if options.display_allocation {
            let _ = self.write_allocation(allocation, BufWriter::new(io::stdout()));
        }
        if options.display_map {
            let _ = self.write_map(&options.apps, BufWriter::new(io::stdout()));
        }
        if options.display_ranks {
            let _ = self.write_ranks(BufWriter::new(io::stdout()));
        }
        if options.report_bindings || settings.hwloc_base_report_bindings {
            let _ = self.write_bindings(BufWriter::new(io::stderr()));
        }
    }

    fn write_allocation(&self, allocation: &Allocation, mut out: impl Write) -> io::Result<()> {
        let (hosts, slots) =
            (counted(self.nodes.len() as u32, "host"), counted(self.slots(), "slot"));
        let from = allocation.scheduler.map(|name| format!(", from {name}")).unwrap_or_default();
        writeln!(out, "Allocation: {hosts}, {slots}{from}")?;
        for (node, load) in allocation.nodes.iter().zip(&self.nodes) {
            write!(out, "  {}: {} ({})", node.name, counted(load.slots, "slot"), node.origin)?;
            let notes = [
                node.max_slots.map(|max_slots| format!("at most {max_slots}")),
                node.user.as_ref().map(|user| format!("user {user}")),
                node.port.map(|port| format!("port {port}")),
                (!node.here && node.address != node.name).then(|| format!("at {}", node.address)),
                node.here.then(|| "this host".into()),
            ];
            notes.into_iter().flatten().try_for_each(|note| write!(out, ", {note}"))?;
            writeln!(out)?;
        }
        out.flush()
    }

    fn write_map(&self, apps: &[App], mut out: impl Write) -> io::Result<()> {
        let by_node = self.nodes.iter().zip(ranks_by_node(&self.ranks, self.nodes.len()));
        for (Load { name, slots, ranks, .. }, local) in by_node.filter(|it| !it.1.is_empty()) {
            writeln!(out, "{name}: {} on {}", counted(*ranks, "rank"), counted(*slots, "slot"))?;
            for rank in local {
                let placement = &self.ranks[rank];
                let argv = &apps[placement.app as usize].argv;
                writeln!(out, "  rank {rank}, {}: {argv:?}", placement.binding())?;
            }
        }
        out.flush()
    }

    /// Writes the map in Intel's form, `(host:0,1)`.
    fn write_ranks(&self, mut out: impl Write) -> io::Result<()> {
        let by_node = self.nodes.iter().zip(ranks_by_node(&self.ranks, self.nodes.len()));
        for (node, local) in by_node.filter(|it| !it.1.is_empty()) {
            let ranks = Vec::from_iter(local.iter().map(usize::to_string));
            writeln!(out, "({}:{})", node.name, ranks.join(","))?;
        }
        writeln!(out).and_then(|()| out.flush())
    }

    fn write_bindings(&self, mut out: impl Write) -> io::Result<()> {
        for (rank, placement) in self.ranks.iter().enumerate() {
            let name = &self.nodes[placement.node as usize].name;
            writeln!(out, "[{name}] rank {rank} is {}", placement.binding())?;
        }
        out.flush()
    }
}

impl Placement {
    fn binding(&self) -> String {
        let bound = |cpus: &Vec<_>| format!("bound to CPU {}", format_list(cpus));
        self.cpus.as_ref().map_or("not bound".into(), bound)
    }
}
