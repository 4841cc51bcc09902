//! Every flag in the manuals of four launchers, and what becomes of it here.

use super::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fate {
    Acts,
    /// It asks for what happens anyway, or tunes what we lack.
    Nothing,
    Refused,
}
use Fate::{Acts, Nothing, Refused};

/// Each row has flags with sample values, separated by `|`.
const OPEN_MPI_4: &[(Fate, &str)] = &[
    (
        Acts,
        "-h|--help|-q|--quiet|-v|--verbose|-V|--version|-N 2|--display-map|--display-allocation|\
         --max-vm-size 2|-H a|-host a|--host a|--hostfile f|--default-hostfile f|--machinefile f|\
         --cpu-set 0|-c 2|-n 2|--n 2|-np 2|--map-by core|--npersocket 2|--npernode 2|--pernode|\
         --bycore|--byslot|--bynode|--nolocal|--nooversubscribe|--oversubscribe|--cpu-list 0|\
         --rank-by core|--bind-to core|--cpus-per-proc 2|--cpus-per-rank 2|--bind-to-core|\
         --bind-to-socket|--report-bindings|-rf f|--rankfile f|--output-filename d|--stdin 1|\
         --merge-stderr-to-stdout|--tag-output|--timestamp-output|--path d|--prefix d|--noprefix|\
         -wd d|-wdir d|-x A|--gmca a b|--mca a b|-am f|--tune f|--debug|--get-stack-traces|\
         --timeout 9|--app f|--disable-recovery|--do-not-launch|--enable-recovery|\
         --max-restarts 1|--ppr 1:core|--report-pid -|--use-hwthread-cpus|-d|--debug-devel|\
         --display-devel-allocation|--display-devel-map|--display-diffable-map|--display-topo|\
         --launch-agent c",
    ),
    (
        Nothing,
        "--novm|-s|--preload-binary|--preload-files f|--allow-run-as-root|--do-not-resolve|\
         --leave-session-attached|--personality ompi|--show-progress|--use-regexp|--debug-daemons|\
         --debug-daemons-file|--report-state-on-timeout|--fwd-mpirun-port|\
         --enable-instant-on-support",
    ),
    (
        Refused,
        "--output-proctable|--dvm|--hnp u|--xml|--xml-file f|--xterm 0|--set-cwd-to-session-dir|\
         --debugger d|--tv|-cf f|--cartofile f|--continuous|--index-argv-by-rank|--ompi-server u|\
         --report-child-jobs-separately|--report-events u|--report-uri -|--terminate|--crdebug",
    ),
];

/// Those that version 4 lacks.
const OPEN_MPI_5: &[(Fate, &str)] = &[
    (
        Acts,
        "-n2|--prtemca a b|--pmixmca a b|--omca a b|--gomca a b|--amca f|--tmpdir d|\
         --spawn-timeout 9|--output-directory d|--stream-buffering 2|--display-comm|\
         --display-comm-finalize|--set-env A=1|--unset-env A|--prepend-env A b|--append-env A b|\
         --output tag|--output TAG-D|--output tag-fullname|--output rank|--output timestamp|\
         --output merge|--output dir=d:nocopy|--output file=f:raw|--display ALL|--display bind|\
         --display map|--display map-devel|--display topo=a|--display cpus|\
         --runtime-options error-nonzero-status=0|--rtos abort-nonzero|--rtos donotlaunch|\
         --rtos max-restarts=2|--rtos exec-agent=nice|--rtos timeout=1:00|--rtos spawn-timeout=9|\
         --rtos get-stack-traces",
    ),
    (
        Nothing,
        "-p|--parseable|--parsable|--no-aggregate-help|--fwd-environment|--gpu-support true|\
         --memory-alloc-kinds system|--app-pmix-prefix d|--no-app-prefix|--hetero-nodes|\
         --with-ft no|--initial-errhandler mpi_errors_are_fatal|--rtos show-progress|\
         --rtos default-exec-agent|--rtos report-state-on-timeout|--rtos aggregate-help|\
         --rtos fwd-environment|--rtos recoverable=false",
    ),
    (
        Refused,
        "--stop-on-exec|--stop-in-init|--stop-in-app|--pset p|--with-ft ulfm|--soft|--arch x|\
         --file f|--initial-errhandler mpi_errors_return|--add-host a|--add-hostfile f|\
         --output xml|--display map:parseable|--rtos notifyerrors|--rtos recoverable|\
         --rtos autorestart|--rtos continuous|--rtos output-proctable=-|--rtos stop-in-init|\
         --rtos report-child-jobs-separately",
    ),
];

const HYDRA: &[(Fate, &str)] = &[
    (
        Acts,
        "-help|-genv A b|-genvlist A|-genvnone|-genvall|-f f|-hostfile f|-machinefile f|-machine a|\
         -machines a|-machinelist a|-host a|-hosts a|-hostlist a|-rankmap 0,1|-ppn 2|-profile|\
         -output-from 0|-prepend-rank|-l|-prepend-pattern p|-outfile-pattern f|-errfile-pattern f|\
         -outfile f|-errfile f|-wdir d|-configfile f|-env A b|-envlist A|-envnone|-envall|\
         -launcher ssh|-launcher-exec c|-bootstrap ssh|-bootstrap-exec c|-rmk user|-binding core|\
         -bind-to core|-map-by core|-report-bindings|-debug|-hybrid-hosts|-iface lo|-info|\
         -order-nodes ASCENDING|-print-all-exitcodes|-skip-launch-node|-usize INFINITE|-usize 9|\
         -verbose|-version",
    ),
    (
        Nothing,
        "-memory-alloc-kinds mpi|-disable-x|-rmk slurm|-topolib hwloc|-membind firsttouch|\
         -demux poll|-enable-auto-cleanup|-disable-hostname-propagation|-usize SYSTEM|\
         -enable-hostname-propagation|-gpus-per-proc AUTO|-localhost a|-pmi-port",
    ),
    (
        Refused,
        "-enable-x|-membind interleave:0|-disable-auto-cleanup|-g 1|-gpus-per-proc 1|\
         -gpu-subdevs-per-proc 1|-nameserver a:1",
    ),
];

/// Those that Hydra lacks.
const INTEL: &[(Fate, &str)] = &[
    (
        Acts,
        "-perhost 2|-grr 2|-rr|-hosts-group a[1-2]|-nolocal|-genvexcl A|-envexcl A|-gwdir d|\
         -gpath d|-path d|-s all|-s none|-s 2-4,6|-print-rank-map|-prepend-timestamp|-prot|\
         -noconf|-tmpdir d|-check_mpi|-check-mpi|-check|-binding domain=omp|-cpu-bind 2|\
         -bootstrap-exec-args w|-r ssh|--rsh=ssh",
    ),
    (
        Nothing,
        "-silent-abort|-ordered-output|-branch-count 2|-pmi-connect lazy-cache|-pmi-aggregate|\
         -pmi-noaggregate|-prefork|-rdma|-RDMA|-dapl|-DAPL|-ib|-IB|-tmi|-TMI|-mx|-MX|-psm|-PSM|\
         -psm2|-PSM2|-ofi|-OFI",
    ),
    (
        Refused,
        "-aps|-mps|-trace|-t|-trace-imbalance|-trace-pt2pt|-trace-collectives|-gdb|-gdb-args w|\
         -gdba 1|-idb|-tv|-tva 1|-gtool t|-gtoolfile f|-ilp64|-use-app-topology f|-dac",
    ),
];

#[test]
fn each_flag_acts_or_is_harmless_or_is_refused_by_name() {
    let effect = |flags: &str| {
        let options = parse(flags.split_whitespace().chain(["program"]).map(OsString::from))?;
        assert!(options.query.is_some() || options.apps[0].argv == ["program"], "{flags}");
        Ok::<_, opal::help::Error>(format!("{:?}", Options { repeated: Vec::new(), ..options }))
    };
    for &(expected, row) in [OPEN_MPI_4, OPEN_MPI_5, HYDRA, INTEL].concat().iter() {
        for flags in row.split('|') {
            let fate = match effect(flags) {
                Ok(options) if Ok(&options) == effect("").as_ref() => Nothing,
                Ok(_) => Acts,
                Err(error) => {
                    let (error, name) = (error.to_string(), flags.split(' ').next().unwrap());
                    assert!(
                        error.starts_with(name) && error.contains("not supported; "),
                        "{error}"
                    );
                    Refused
                }
            };
            assert_eq!(fate, expected, "{flags}");
        }
    }
}
