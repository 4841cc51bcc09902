//! The flags of other launchers that have no effect here, and those that are refused. Their help
//! says why, or what to do instead.

use super::flags::{Flag, Section};
use super::page::Entry;
use super::values::unsupported;

const fn ignored(spellings: &'static str, takes: &'static str, why: &'static str) -> Flag {
    Flag { entry: Entry::new(spellings, takes, why), apply: |_, _| Ok(()) }
}

const fn refused(spellings: &'static str, takes: &'static str, remedy: &'static str) -> Flag {
    Flag {
        entry: Entry::new(spellings, takes, remedy),
        apply: |_, values| Err(unsupported(values.flag.help)),
    }
}

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Accepted, with no effect", flags: IGNORED },
    Section { title: "Not supported", flags: REFUSED },
];

const IGNORED: &[Flag] = &[
    ignored("--allow-run-as-root", "", "root may always run jobs"),
    ignored(
        "--enable-orterun-prefix-by-default -enable-auto-cleanup -disable-x --novm \
         --do-not-resolve --hetero-nodes --hetero-apps --fwd-environment --no-app-prefix",
        "",
        "this is the default",
    ),
    ignored("--report-state-on-timeout", "", "--timeout always says what the ranks were doing"),
    ignored("--preload-binary", "", "no program is copied to other hosts; also -s"),
    ignored("--preload-files", "LIST", "nor is any file"),
    ignored("-ordered-output", "", "the lines of different ranks are always kept apart"),
    ignored("-localhost", "NAME", "other hosts are given every address of this one"),
    ignored("--memory-alloc-kinds", "LIST", "the kinds are always mpi and system"),
    ignored("--gpu-support", "BOOLEAN", "buffers are in host memory"),
    ignored(
        "--personality -demux -topolib -branch-count -pmi-connect --pmix-prefix --app-pmix-prefix",
        "VALUE",
        "it tunes a part of another launcher",
    ),
    ignored(
        "-pmi-port -pmi-aggregate -pmi-noaggregate -prefork --use-regexp --fwd-mpirun-port \
         --enable-instant-on-support --homo-nodes -enable-hostname-propagation \
         -disable-hostname-propagation",
        "",
        "so does this",
    ),
    ignored(
        "--show-progress --no-aggregate-help -silent-abort --leave-session-attached \
         --debug-daemons --debug-daemons-file --parseable --parsable -p",
        "",
        "it changes another launcher's own messages",
    ),
    ignored(
        "-rdma -RDMA -dapl -DAPL -ib -IB -tmi -TMI -mx -MX -psm -PSM -psm2 -PSM2 -ofi -OFI",
        "",
        "the parameter btl chooses among the transports",
    ),
];

const REFUSED: &[Flag] = &[
    refused(
        "--continuous -disable-auto-cleanup -dac",
        "",
        "--max-restarts restarts the whole job after a fault",
    ),
    refused("--xml", "", "--tag-output says which rank and stream each line is from"),
    refused("--xml-file", "FILE", "--output-filename sends output to files"),
    refused("--xterm", "RANKS", "name the terminal as the program: xterm -e ./program"),
    refused("-enable-x", "", "give the ranks a display that they can reach: -x DISPLAY=HOST:0"),
    refused(
        "-gdb -gdb-ia -idb -tv --stop-on-exec --stop-in-init --stop-in-app --crdebug",
        "",
        "start mpirun under the debugger, or attach it to a process that ompi-ps lists",
    ),
    refused("--debugger -gdb-args -gdba -tva", "VALUE", "start mpirun under the debugger"),
    refused("--output-proctable", "", "ompi-ps lists each rank's host and process"),
    refused(
        "-gtool -gtoolfile",
        "VALUE",
        "name the tool as the program of those ranks: -n 1 TOOL ./program : -n 3 ./program",
    ),
    refused(
        "-trace -t -trace-imbalance -trace-pt2pt -trace-collectives -aps -mps",
        "",
        "--profile and --timeline record a job's calls",
    ),
    refused("-ilp64", "", "build the program with integers of 4 bytes"),
    refused("-use-app-topology", "FILE", "place the ranks with --rankfile"),
    refused("--cartofile -cf", "FILE", "bind the ranks with --rankfile"),
    refused("--add-host --add-hostfile", "HOSTS", "name all hosts with --host or --hostfile"),
    refused("--set-cwd-to-session-dir", "", "name a directory with --wdir"),
    refused("--index-argv-by-rank", "", "a rank finds its number in OMPI_COMM_WORLD_RANK"),
    refused("--report-child-jobs-separately", "", "leave it out; a child's failure is the job's"),
    refused("--pset", "NAME", "tell the programs apart by MPI_APPNUM"),
    refused("--soft", "", "give the number of ranks with -n"),
    refused("--arch --file", "VALUE", "give the hosts with --host, and other flags with --app"),
    refused("--dvm --terminate", "", "leave it out; each job starts its own daemons"),
    refused(
        "--hnp --ompi-server -nameserver --report-uri --report-events",
        "ADDRESS",
        "leave it out; jobs on one host share their names, and others can pass a port's name",
    ),
];
