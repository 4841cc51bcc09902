//! The table of the flags that have an effect: each one's spellings in Open MPI, Hydra and Intel
//! MPI, its values, its help and its effect.

use opal::help::Result;

use super::options::{Dialect, Options, Query};
use super::page::Entry;
use super::values::{TAG, Values, seconds};

pub(super) struct Section {
    pub title: &'static str,
    pub flags: &'static [Flag],
}

pub(super) struct Flag {
    pub entry: Entry,
    pub apply: fn(&mut Options, &Values) -> Result<()>,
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
            => o.next.hostfile = Some(v.hostfile(v.dialect()));
        "--host -H" "HOST[:SLOTS],..." "take them from a list"
            => o.next.hosts.push(v.hosts(v.dialect()));
        "--oversubscribe" "" "allow more ranks than slots"
            => o.oversubscribe = Some(true);
        "-x --set-env" "NAME[=VALUE]" "set a variable for the ranks"
            => o.export(v.export()?, o.apps.is_empty() && o.appfile.is_none());
        "--wdir --wd" "DIR" "start the ranks in DIR"
            => o.next.directory = Some(v.path());
        "--tag-output" "" "put the rank before each line of output"
            => o.output.tag = Some(TAG.into());
        "--timeout" "SECONDS" "end the job after this time, with status 110"
            => o.timeout = Some(seconds(&v.text())?.unwrap_or_default());
        "--bind-to -binding" "OBJECT" "bind ranks to a core, hwthread, package or numa, or none"
            => o.bind(v.text());
        "--map-by" "OBJECT[:pe=N]" "deal ranks out by slot, node or such objects, with N cores each"
            => o.map_by.push(v.text());
        "--checkpoint-dir" "DIR" "keep snapshots in DIR, and go on from them after a fault"
            => o.checkpoint_in(v.word())?;
        "--checkpoint-every" "SECONDS" "take one this often"
            => o.set("snapc_base_period", v.text());
        "--check -check-mpi -check_mpi" "" "find calls that disagree, and other misuse of MPI"
            => o.set("mpi_check", "true".into());
        "--profile" "" "end with the time and the bytes of each MPI call"
            => o.set("mpi_profile", "true".into());
        "--mca --gmca --prtemca --pmixmca --omca --gomca" "NAME VALUE" "set a parameter"
            => o.parameters.push(v.parameter()?);
        "--version -V -info" "" "print the version"
            => o.query = Some(Query::Version);
        "--help -h" "" "print the common flags"
            => o.query = Some(Query::Help);
        "--help-all" "" "print every flag, with other launchers' spellings"
            => o.query = Some(Query::FullHelp);
    }
    "Hosts and slots" {
        "-f" "FILE" "a hostfile whose HOST:N counts are no limit"
            => o.next.hostfile = Some(v.hostfile(Dialect::Hydra));
        "-hosts -hostlist -machines -machinelist" "HOST[:N],..." "a list whose counts are no limit"
            => o.next.hosts.push(v.hosts(Dialect::Hydra));
        "-hosts-group" "LIST" "the same, with ranges such as node[01-16]"
            => o.next.hosts.push(v.host_ranges()?);
        "-machine" "FILE" "as -f or, if there is no such file, as -hosts"
            => match v.path().is_file() {
                true => o.next.hostfile = Some(v.hostfile(Dialect::Hydra)),
                false => o.next.hosts.push(v.hosts(Dialect::Hydra)),
            };
        "-rmk" "NAME" "with user, ask no scheduler for hosts; any other is detected"
            => if v.text() == "user" { o.set("ras", "hostfile".into()) };
        "--max-vm-size" "N" "use only the first N hosts"
            => o.most_hosts = Some(v.count()?);
        "-order-nodes" "ascending|descending" "sort the hosts by their slots"
            => o.largest_first = Some(v.one_of("ascending descending")? == "descending");
        "--default-hostfile" "FILE" "the hostfile to use if no other is named"
            => o.set("orte_default_hostfile", v.text());
        "--nooversubscribe" "" "refuse more ranks than slots, even without a hostfile"
            => o.oversubscribe = Some(false);
        "-N --npernode" "N" "run N ranks on each host"
            => o.per_host = Some(v.count()?);
        "-ppn -perhost -grr" "N" "give each host N ranks in turn; also all or allcores"
            => o.deal_out(&v.text())?;
        "-rr" "" "as -ppn 1"
            => o.per_node = Some(1);
        "--pernode" "" "run one rank on each host"
            => o.per_host = Some(1);
        "--npersocket" "N" "run N ranks on each package"
            => o.map_by.push(format!("ppr:{}:package", v.count()?));
        "--ppr" "N:OBJECT" "run N ranks on each such object"
            => o.map_by.push(format!("ppr:{}", v.text()));
        "-usize" "N" "the value of MPI_UNIVERSE_SIZE; also SYSTEM or INFINITE"
            => o.size_universe(&v.text())?;
    }
    "Mapping and binding" {
        "--rank-by" "ORDER" "number ranks by slot, node, fill, span or an object"
            => o.rank_by = Some(v.text());
        "--rankfile -rf" "FILE" "take each rank's host and cores from FILE"
            => o.rankfile = Some(v.path());
        "-rankmap" "LIST" "each rank's host, as numbers or blocks (FIRST,HOSTS,EACH)"
            => o.rankmap = Some(v.text());
        "--nolocal -skip-launch-node" "" "run no rank on mpirun's own host"
            => o.no_local = true;
        "--byslot" "" "as --map-by slot"
            => o.map_by.push("slot".into());
        "--bynode" "" "as --map-by node"
            => o.map_by.push("node".into());
        "--bycore" "" "as --map-by core"
            => o.map_by.push("core".into());
        "--bysocket" "" "as --map-by package"
            => o.map_by.push("package".into());
        "--bind-to-core" "" "as --bind-to core"
            => o.bind_to = Some("core".into());
        "--bind-to-socket" "" "as --bind-to package"
            => o.bind_to = Some("package".into());
        "--bind-to-none" "" "as --bind-to none"
            => o.bind_to = Some("none".into());
        "--cpus-per-rank --cpus-per-proc" "N" "bind each rank to N cores"
            => o.cpus_per_rank = Some(v.count()?);
        "-cpu-bind" "N|list:CPUS:..." "bind each rank to N CPUs, or to those listed for it"
            => o.bind(match v.text().strip_prefix("list:") {
                Some(sets) => format!("user:{}", sets.replace(',', "+").replace(':', ",")),
                None => format!("domain={}", v.count()?),
            });
        "-membind" "none|firsttouch" "memory comes from where it is first used, as by default"
            => v.only("none firsttouch", "run the program under numactl")?;
        "-gpus-per-proc -g -gpu-subdevs-per-proc" "auto" "each rank sees all GPUs, as by default"
            => v.only("auto", "let a wrapper script choose a GPU by MPI_LOCALRANKID")?;
        "--cpu-set --cpu-list --slot-list" "LIST" "use only these cores, such as 0-3,8"
            => o.cpu_set = Some(v.text());
        "--use-hwthread-cpus" "" "count hardware threads as cores"
            => o.hwthreads = true;
        "--report-bindings" "" "print each rank's CPUs"
            => o.report_bindings = true;
        "--display-allocation --display-devel-allocation" "" "print the hosts and their slots"
            => o.display_allocation = true;
        "--display-map --display-devel-map --display-diffable-map --display-topo" "" "print where each rank goes"
            => o.display_map = true;
        "-print-rank-map" "" "print each host with its ranks"
            => o.display_ranks = true;
        "--display" "LIST" "print any of allocation, map and bindings"
            => o.display(&v.list())?;
        "--do-not-launch" "" "check everything and start nothing"
            => o.do_not_launch = true;
    }
    "Programs, environment and parameters" {
        "--app -configfile" "FILE" "read programs and their flags from FILE, one on a line"
            => o.appfile = Some(v.path());
        "-noconf" "" "read no mpiexec.conf or other file of default flags"
            => o.no_configuration = true;
        "--exec-agent" "COMMAND" "put this before each program"
            => o.exec_agent = Some(v.text());
        "--runtime-options --rtos" "LIST" "such as error-nonzero-status=false or timeout=1:00:00"
            => o.runtime_options(&v.list())?;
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
            => (o.environment.only, o.inherits_all) = (None, true);
        "-genvexcl --unset-env" "NAME,..." "no program inherits these variables"
            => o.environment.except.extend(v.list());
        "-envexcl" "NAME,..." "this program does not inherit these"
            => o.next.environment.except.extend(v.list());
        "--prepend-env" "NAME VALUE" "put VALUE and a colon before a variable's value"
            => o.extend_variable(v, true)?;
        "--append-env" "NAME VALUE" "or after it"
            => o.extend_variable(v, false)?;
        "-envall" "" "this program inherits all"
            => o.next.environment.only = Some(vec!["*".into()]);
        "--path" "DIR:..." "look for the program here first"
            => o.next.path = Some(v.word());
        "-gpath" "DIR:..." "the same for all programs"
            => o.path = Some(v.word());
        "-gwdir" "DIR" "start all programs in DIR"
            => o.directory = Some(v.path());
        "--tmpdir" "DIR" "keep Skein MPI's temporary files in DIR"
            => o.set("orte_tmpdir_base", v.absolute_path()?);
        "--initial-errhandler" "NAME" "only mpi_errors_are_fatal, the default"
            => v.only("mpi_errors_are_fatal", "call MPI_Comm_set_errhandler after MPI_Init")?;
        "--tune" "FILE,..." "read parameters and variables from these files"
            => if !v.names_tuning_data() { o.append("mca_base_envar_file_prefix", ",", v.text()) };
        "-am --amca" "FILE:..." "read parameters from these files"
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
            => o.kept_files.push(crate::cli::kept_path(v.word().as_ref())?);
    }
    "Diagnosis" {
        "--timeline" "FILE" "write every MPI call to FILE, for Perfetto"
            => o.set("mpi_timeline", v.text());
        "--get-stack-traces" "" "at the time limit, print each rank's stack with gdb or eu-stack"
            => o.stack_traces = true;
        "-print-all-exitcodes" "" "end with each rank's exit status"
            => o.output.exit_codes = true;
        "--display-comm --display-comm-finalize -prot" "" "report which transports are used"
            => o.set("btl_base_verbose", "1".into());
        "--no-deadlock-detection" "" "let a job run on whose ranks wait for each other"
            => o.set("errmgr_detect_deadlock", "false".into());
    }
    "Input and output" {
        "--stdin -s" "RANKS|all|none" "who gets standard input (default: rank 0)"
            => o.input = v.input()?;
        "-l -prepend-rank" "" "put [RANK] before each line"
            => o.output.tag = Some("[%r] ".into());
        "-prepend-pattern" "PATTERN" "put this before each line: %r rank, %h host, %s stream"
            => o.output.tag = Some(v.text());
        "--timestamp-output -prepend-timestamp" "" "put the time before each line"
            => o.output.timestamp = true;
        "--merge-stderr-to-stdout" "" "send the ranks' errors to standard output"
            => o.output.merge = true;
        "--output-filename --output-directory" "DIR" "copy output to DIR/1/rank.N/stdout and stderr"
            => o.output.use_directory(&v.text());
        "--output" "LIST" "any of tag, tag-detailed, rank, timestamp, merge, dir=DIR and file=NAME"
            => o.output.choose(&v.list())?;
        "-outfile-pattern -outfile" "PATTERN" "send standard output to files so named"
            => o.output.use_pattern(0, v.text());
        "-errfile-pattern -errfile" "PATTERN" "send standard error to files so named"
            => o.output.use_pattern(1, v.text());
        "-output-from" "RANK" "keep only this rank's output"
            => o.output.only = Some(v.rank()?);
        "--stream-buffering" "0|1|2" "with 2, printf buffers more than a line"
            => o.set("iof_base_use_pty", (v.one_of("0 1 2")? != "2").to_string());
        "--report-pid" "FILE|-|+" "write mpirun's process id to FILE, output or error"
            => o.report_pid = Some(v.path());
        "--quiet -q" "" "print no warnings"
            => o.quiet = true;
        "--verbose -v --debug --debug-devel -d" "" "report how ranks start, join and end"
            => o.set("plm_base_verbose", "1".into());
    }
    "Recovery" {
        "--max-restarts" "N" "restart after at most N faults (default: 3 with snapshots, else 0)"
            => o.restart_at_most(&v.text())?;
        "--enable-recovery" "" "restart 3 times by default, even without snapshots"
            => o.recovery = Some(true);
        "--disable-recovery" "" "never restart"
            => o.recovery = Some(false);
        "--with-ft" "no" "no job goes on without a failed rank"
            => v.only("no none false 0", "--max-restarts restarts the whole job after a fault")?;
    }
    "Other hosts" {
        "--prefix" "DIR" "where they have the installation (default: where this host has it)"
            => o.prefix = Some(v.path());
        "--noprefix -hybrid-hosts" "" "take orted from their PATH"
            => o.prefix = Some("".into());
        "--launch-agent" "COMMAND" "run this there in place of orted"
            => o.set("orte_launch_agent", v.text());
        "-launcher -bootstrap" "ssh|rsh|slurm|lsf|sge|pbs" "how to start it"
            => o.launcher(&v.text());
        "-launcher-exec -bootstrap-exec --rsh -r" "PROGRAM" "the remote shell"
            => o.set("plm_rsh_agent", v.text());
        "-bootstrap-exec-args" "WORDS" "more arguments for it, or for srun"
            => o.launcher_arguments = Some(v.text());
        "--spawn-timeout" "SECONDS" "how long a host may take to start its daemon"
            => o.start_within(&v.text())?;
        "--encrypt" "" "encrypt messages between hosts, which then all go over TCP"
            => o.set("btl_encrypt", "true".into());
        "--forward-signals" "LIST" "pass these signals on to the ranks too, or none"
            => o.set("ess_base_forward_signals", v.text());
        "-iface" "NAME" "the network interface for data and control"
            => o.set("btl_tcp_if_include", v.text());
    }
};

/// The flags whose effect a snapshot holds elsewhere: in its programs, hosts and parameters.
const HELD_ELSEWHERE: &str = "-n --hostfile --host -f -hosts --default-hostfile --wdir --path -x \
    -genv -env -genvlist -envlist -genvnone -envnone -genvall -envall --mca -am --tune --app \
    -genvexcl -envexcl --prepend-env --append-env -gwdir -gpath -hosts-group -machine \
    --checkpoint-dir --sstore-load --sstore-fall-back";

/// Whether a restart repeats the flag that has this usual spelling.
pub fn is_repeated(flag: &str) -> bool {
    !HELD_ELSEWHERE.split_whitespace().any(|held| held == flag)
}
