//! Where `ompi-restart` puts a job's ranks, on the cluster lab.

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, trials};

pub fn trials() -> Vec<Trial> {
    trials![ranks_return_to_their_old_hosts]
}

fn ranks_return_to_their_old_hosts() -> Result<()> {
    let text = r#"
        printf '#!/bin/sh\necho place $PMI_RANK $(hostname) >&2; exec "%s" save\n' "$1" > rank
        chmod +x rank
        places() { grep ^place err | sort | cut -d ' ' -f 3 | xargs; }
        again() { ompi-restart --rerun "$@" ck > out 2> err || cat err >&2; is "$(xargs < out)" 'from 1 done'; }
        # returns PLACES FLAGS...: the job runs there, and so does its restart.
        returns() {
            rm -rf ck; mpirun --checkpoint-dir ck "${@:2}" > out 2> err; is "$(places)" "$1"
            rm -f hosts; again; is "$(places)" "$1"
        }
        returns 'node2 node1 node2' --host node2:2,node1:2 --map-by node -n 3 ./rank
        returns 'node1 node1 node2' --host node1,node2 --oversubscribe -n 3 ./rank
        returns 'node2 node1 node2 node0' --host node2,node1 ./rank : --host node2,node0 ./rank
        printf '%s\n' node1 node2 node2 node1 > hosts
        returns 'node1 node2 node2 node1' --map-by seq:file=hosts ./rank

        printf '%s\n' node0:2 node2:2 > new
        again --hostfile new; is "$(places)" 'node0 node0 node2 node2'
        nothing-left
    "#;
    let job = Job::script(&[crate::launch::PRELUDE, text].concat())?;
    job.arg(compile("programs/snapshots.c", Abi::Mpich)?).on_cluster()?.run()?.exited(0)
}
