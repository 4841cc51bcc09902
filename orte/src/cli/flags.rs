//! Every flag, once: its spellings in Open MPI and Hydra, its values, its help and its effect.

use opal::help::Result;

use super::options::{Options, Query};
use super::values::{TAG, Values, seconds};
use crate::error;
use crate::manual::Entry;

pub(super) struct Section {
    pub title: &'static str,
    pub flags: &'static [Flag],
}

pub(super) struct Flag {
    pub entry: Entry,
    pub apply: fn(&mut Options, &Values) -> Result<()>,
}

impl Flag {
    /// Whether its two values may also be given as the one word `NAME=VALUE`.
    pub fn takes_assignment(&self) -> bool {
        self.entry.names().any(|name| ["-env", "-genv"].contains(&name))
    }
}

/// Rows read `"spellings" "values" "help" => effect;`, where the effect may use the options and the
/// values under the names given first.
macro_rules! sections {
    (|$options:ident, $values:ident| $(
        $title:literal { $($spellings:literal $takes:literal $help:literal => $effect:expr;)+ }
    )+) => {
        &[$(Section { title: $title, flags: &[$(Flag {
            entry: Entry::new($spellings, $takes, $help),
            apply: |$options, $values| {
                let _ = (&$options, $values);
                $effect;
                Ok(())
            },
        }),+] }),+]
    };
}

/// `--help` shows the first section.
pub(super) const SECTIONS: &[Section] = sections! { |o, v|
    "Common flags" {
        "-n -np -c" "N" "run N ranks (default: one for each slot)"
            => o.next.count = Some(v.count()?);
        "--hostfile --machinefile" "FILE" "take hosts and their slots from FILE"
            => o.next.hostfile = Some(v.hostfile(false));
        "--host -H" "HOST[:SLOTS],..." "take them from a list"
            => o.next.hosts.push(v.hosts(false));
        "--oversubscribe" "" "allow more ranks than slots"
            => o.oversubscribe = Some(true);
        "-x" "NAME[=VALUE]" "set a variable for the ranks"
            => o.export(v.export()?, o.apps.is_empty() && o.appfile.is_none());
        "--wdir --wd" "DIR" "start the ranks in DIR"
            => o.next.directory = Some(v.path());
        "--tag-output" "" "put the rank before each line of output"
            => o.output.tag = Some(TAG.into());
        "--timeout" "SECONDS" "end the job after this time, with status 110"
            => o.timeout = Some(seconds(&v.text())?.unwrap_or_default());
        "--bind-to -binding" "OBJECT" "bind ranks to a core, hwthread, package or numa, or none"
            => o.bind_to = Some(v.text());
        "--map-by" "OBJECT[:pe=N]" "deal ranks out by slot, node or such objects, with N cores each"
            => o.map_by = Some(v.text());
        "--checkpoint-dir" "DIR" "keep snapshots in DIR, and go on from them after a fault"
            => o.checkpoint_in(v.word())?;
        "--checkpoint-every" "SECONDS" "take one this often"
            => o.set("snapc_base_period", v.text());
        "--check" "" "find calls that disagree, and other misuse of MPI"
            => o.set("mpi_check", "true".into());
        "--profile" "" "end with the time and the bytes of each MPI call"
            => o.set("mpi_profile", "true".into());
        "--mca --gmca --prtemca --pmixmca --omca" "NAME VALUE" "set a parameter"
            => o.parameters.push(v.parameter()?);
        "--version -V -info" "" "print the version"
            => o.query = Some(Query::Version);
        "--help -h" "" "print the common flags"
            => o.query = Some(Query::Help);
        "--help-all" "" "print every flag, with Open MPI's and Hydra's spellings"
            => o.query = Some(Query::FullHelp);
    }
    "Hosts and slots" {
        "-f" "FILE" "a hostfile whose HOST:N counts are no limit"
            => o.next.hostfile = Some(v.hostfile(true));
        "-hosts -hostlist" "HOST[:N],..." "a list whose counts are no limit"
            => o.next.hosts.push(v.hosts(true));
        "--default-hostfile" "FILE" "the hostfile to use if no other is named"
            => o.set("orte_default_hostfile", v.text());
        "--nooversubscribe" "" "refuse more ranks than slots, even without a hostfile"
            => o.oversubscribe = Some(false);
        "-N --npernode" "N" "run N ranks on each host"
            => o.map_by = Some(format!("ppr:{}:node", v.count()?));
        "-ppn -perhost" "N" "give each host N ranks in turn"
            => o.per_node = Some(v.count()?);
        "--pernode" "" "run one rank on each host"
            => o.map_by = Some("ppr:1:node".into());
        "--npersocket" "N" "run N ranks on each package"
            => o.map_by = Some(format!("ppr:{}:package", v.count()?));
        "-usize" "N" "the value of MPI_UNIVERSE_SIZE"
            => o.universe_size = Some(v.count()?);
    }
    "Mapping and binding" {
        "--rank-by" "ORDER" "number ranks by slot, node, fill, span or an object"
            => o.rank_by = Some(v.text());
        "--rankfile -rf" "FILE" "take each rank's host and cores from FILE"
            => o.rankfile = Some(v.path());
        "-rankmap" "(vector,(FIRST,HOSTS,EACH),...)" "take each rank's host from these blocks"
            => o.rankmap = Some(v.text());
        "--nolocal" "" "run no rank on mpirun's own host"
            => o.no_local = true;
        "--byslot" "" "as --map-by slot"
            => o.map_by = Some("slot".into());
        "--bynode" "" "as --map-by node"
            => o.map_by = Some("node".into());
        "--bycore" "" "as --map-by core"
            => o.map_by = Some("core".into());
        "--bysocket" "" "as --map-by package"
            => o.map_by = Some("package".into());
        "--bind-to-core" "" "as --bind-to core"
            => o.bind_to = Some("core".into());
        "--bind-to-socket" "" "as --bind-to package"
            => o.bind_to = Some("package".into());
        "--bind-to-none" "" "as --bind-to none"
            => o.bind_to = Some("none".into());
        "--cpus-per-rank --cpus-per-proc" "N" "bind each rank to N cores"
            => o.cpus_per_rank = Some(v.count()?);
        "--cpu-set --cpu-list --slot-list" "LIST" "use only these cores, such as 0-3,8"
            => o.cpu_set = Some(v.text());
        "--use-hwthread-cpus" "" "count hardware threads as cores"
            => o.hwthreads = true;
        "--report-bindings" "" "print each rank's CPUs"
            => o.report_bindings = true;
        "--display-allocation --display-devel-allocation" "" "print the hosts and their slots"
            => o.display_allocation = true;
        "--display-map --display-devel-map" "" "print where each rank goes"
            => o.display_map = true;
        "--display" "LIST" "print any of allocation, map and bindings"
            => o.display(&v.list())?;
        "--do-not-launch" "" "check everything and start nothing"
            => o.do_not_launch = true;
    }
    "Programs, environment and parameters" {
        "--app -configfile" "FILE" "read programs and their flags from FILE, one on a line"
            => o.appfile = Some(v.path());
        "--no-redirect" "" "let a prebuilt program load the MPI that it was built with"
            => o.no_redirect = true;
        "-genv" "NAME VALUE" "set a variable for all programs; also NAME=VALUE"
            => o.export(v.export()?, true);
        "-env" "NAME VALUE" "set a variable for this program; also NAME=VALUE"
            => o.export(v.export()?, false);
        "-genvlist" "NAME,..." "all programs inherit only these variables"
            => o.environment.only.get_or_insert_default().extend(v.list());
        "-envlist" "NAME,..." "this program inherits only these and those of -genvlist"
            => o.next.environment.only.get_or_insert_default().extend(v.list());
        "-genvnone" "" "all programs inherit none"
            => o.environment.only = Some(Vec::new());
        "-envnone" "" "this program inherits none"
            => o.next.environment.only = Some(Vec::new());
        "-genvall" "" "all programs inherit all (the default)"
            => o.environment.only = None;
        "-envall" "" "this program inherits all"
            => o.next.environment.only = Some(vec!["*".into()]);
        "--path" "DIR:..." "look for the program here first"
            => o.next.path = Some(v.word());
        "--tune" "FILE,..." "read parameters and variables from these files"
            => o.append("mca_base_envar_file_prefix", ",", v.text());
        "-am" "FILE:..." "read parameters from these files"
            => o.append("mca_base_param_file_prefix", ":", v.text());
    }
    "Snapshots" {
        "--checkpoint-on-signal" "SIG" "take one on this signal, and then exit with status 75"
            => o.set("snapc_base_signal", v.text());
        "--sstore-load" "SNAPSHOT" "go on from this snapshot; ompi-restart writes it"
            => o.load(&v.word())?;
        "--sstore-fall-back" "" "try older snapshots if that one cannot be restored"
            => o.falls_back = true;
        "--keep-file" "PATH" "undo no change to this file or directory at a restart"
            => o.kept_files.push(crate::restart::kept_path(v.word().as_ref())?);
    }
    "Diagnosis" {
        "--timeline" "FILE" "write every MPI call to FILE, for Perfetto"
            => o.set("mpi_timeline", v.text());
        "--no-deadlock-detection" "" "let a job run on whose ranks wait for each other"
            => o.set("errmgr_detect_deadlock", "false".into());
    }
    "Input and output" {
        "--stdin" "RANK|all|none" "who gets standard input (default: rank 0)"
            => o.input = v.input()?;
        "-l -prepend-rank" "" "put [RANK] before each line"
            => o.output.tag = Some("[%r] ".into());
        "-prepend-pattern" "PATTERN" "put this before each line: %r rank, %h host, %s stream"
            => o.output.tag = Some(v.text());
        "--timestamp-output" "" "put the time before each line"
            => o.output.timestamp = true;
        "--merge-stderr-to-stdout" "" "send the ranks' errors to standard output"
            => o.output.merge = true;
        "--output-filename" "DIR" "copy output to DIR/1/rank.N/stdout and stderr"
            => o.output.use_directory(&v.text());
        "--output" "LIST" "any of tag, rank, timestamp, merge and dir=DIR"
            => o.output.choose(&v.list())?;
        "-outfile-pattern -outfile" "PATTERN" "send standard output to files so named"
            => o.output.files[0] = Some(v.text());
        "-errfile-pattern -errfile" "PATTERN" "send standard error to files so named"
            => o.output.files[1] = Some(v.text());
        "--report-pid" "FILE|-|+" "write mpirun's process id to FILE, output or error"
            => o.report_pid = Some(v.path());
        "--quiet -q" "" "print no warnings"
            => o.quiet = true;
        "--verbose -v" "" "report how ranks start, join and end"
            => o.set("plm_base_verbose", "1".into());
    }
    "Recovery" {
        "--max-restarts" "N" "restart after at most N faults (default: 3 with snapshots, else 0)"
            => o.max_restarts = Some(v.text().trim().parse().map_err(|_| {
                error!("\"{}\" is not a number of restarts; give 0 or more", v.text())
            })?);
        "--enable-recovery" "" "restart 3 times by default, even without snapshots"
            => o.recovery = Some(true);
        "--disable-recovery" "" "never restart"
            => o.recovery = Some(false);
    }
    "Other hosts" {
        "--prefix" "DIR" "where they have the installation (default: where this host has it)"
            => o.prefix = Some(v.path());
        "--noprefix" "" "take orted from their PATH"
            => o.prefix = Some("".into());
        "--launch-agent" "COMMAND" "run this there in place of orted"
            => o.set("orte_launch_agent", v.text());
        "-launcher -bootstrap" "ssh|rsh|slurm" "how to start it"
            => o.launcher(&v.text());
        "-launcher-exec -bootstrap-exec" "PROGRAM" "the remote shell"
            => o.set("plm_rsh_agent", v.text());
        "--encrypt" "" "encrypt messages between hosts, which then all go over TCP"
            => o.set("btl_encrypt", "true".into());
        "-iface" "NAME" "the network interface for data and control"
            => o.set("btl_tcp_if_include", v.text());
    }
    "Accepted, with no effect" {
        "--allow-run-as-root" "" "root may always run jobs" => {};
        "--enable-orterun-prefix-by-default" "" "this is the default" => {};
        "--report-state-on-timeout" "" "--timeout always says what the ranks were doing" => {};
        "-rmk" "NAME" "the batch system is detected" => {};
        "--preload-binary -s" "" "no program is copied to other hosts" => {};
        "--preload-files" "LIST" "nor is any file" => {};
    }
    "Not supported" {
        "-membind" "" "run the program under numactl"
            => Err(error!("not supported; run the program under numactl"))?;
        "--continuous --with-ft -disable-auto-cleanup" ""
            "going on without a failed rank"
            => Err(error!("not supported; --max-restarts restarts the whole job after a fault"))?;
        "--xml --get-stack-traces -print-all-exitcodes --report-uri \
         --ompi-server -nameserver -pmi-port" "" "other reports, and name servers"
            => Err(error!("not supported; leave it out"))?;
    }
};
