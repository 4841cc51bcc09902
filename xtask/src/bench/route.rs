//! Where `--verbs` and `--hosts` send the two-rank cases, and how each launcher is told so.

use std::fmt::{self, Display};
use std::process::Command;

use anyhow::{Result, ensure};

use super::library::Kind;

#[derive(Clone, Default)]
pub struct Route {
    pub verbs: bool,
    /// Two names with a comma between them.
    hosts: Option<String>,
}

impl Route {
    pub fn set_hosts(&mut self, list: &str) -> Result<()> {
        let two = list.split_once(',').is_some_and(|(first, second)| {
            first != second && [first, second].iter().all(|it| !it.is_empty() && !it.contains(','))
        });
        ensure!(two, "--hosts needs two different hosts, as in node0,node1, not `{list}`");
        self.hosts = Some(list.into());
        Ok(())
    }

    pub fn spans_hosts(&self) -> bool {
        self.hosts.is_some()
    }

    pub fn uses_network(&self) -> bool {
        self.verbs || self.spans_hosts()
    }

    /// Appends to a launcher's command line.
    pub fn direct(&self, kind: Kind, command: &mut Command) {
        if let Some(hosts) = &self.hosts {
            match kind {
                Kind::Skein | Kind::OpenMpi => command.args(["--host", hosts]),
                Kind::Mpich | Kind::Intel => command.args(["-hosts", hosts, "-ppn", "1"]),
            };
        }
        if !self.verbs {
            return;
        }
        match kind {
            Kind::Skein => command.args(["--mca", "btl", "openib,self"]),
            Kind::OpenMpi => command.args(["--mca", "pml", "ucx", "-x", "UCX_TLS=rc,self"]),
            Kind::Mpich => command
                .envs([("MPIR_CVAR_NOLOCAL", "1"), ("MPIR_CVAR_CH4_NETMOD", "ucx")])
                .env("UCX_TLS", "rc,self"),
            Kind::Intel => command.env("I_MPI_FABRICS", "ofi").env("FI_PROVIDER", "verbs"),
        };
    }
}

impl Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.verbs { "Over verbs" } else { "Over TCP" })?;
        match &self.hosts {
            Some(hosts) => write!(f, ", between {}", hosts.replace(',', " and ")),
            None => f.write_str(", on one host"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_different_hosts_reach_the_launcher() {
        let mut route = Route { verbs: true, hosts: None };
        for list in ["", "a", "a,", ",b", "a,a", "a,b,c"] {
            assert!(route.set_hosts(list).is_err(), "{list}");
        }
        route.set_hosts("a,b").unwrap();
        let mut command = Command::new("mpiexec");
        route.direct(Kind::Skein, &mut command);
        assert!(command.get_args().eq(["--host", "a,b", "--mca", "btl", "openib,self"]));
        assert_eq!(route.to_string(), "Over verbs, between a and b");
    }
}
