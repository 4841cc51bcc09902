//! `mpirun` across the hosts of the cluster lab: starting daemons, streams, signals and faults.
//!
//! Each script makes its own assertions, and stops at the first that fails.

use anyhow::Result;
use skein_tests::{Job, Trial, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        ranks_start_as_typed,
        launchers_are_chosen_and_given_no_secret,
        streams_and_statuses,
        streams_push_back,
        signals_reach_every_host,
        failed_starts_name_the_host,
        a_firewalled_control_port,
        resets_and_outages_are_survived,
        lost_hosts_end_the_job,
        ranks_move_off_lost_hosts,
        under_slurm,
    ]
}

pub const PRELUDE: &str = r#"
    set -E; trap 'echo "failed: $BASH_COMMAND" >&2' ERR
    export LC_ALL=C
    all='--host node0,node1,node2'
    bin=$(dirname "$(command -v mpirun)")
    is() { [ "$1" = "$2" ] || { printf 'wanted: %s\n   got: %s\n' "$2" "$1" >&2; exit 1; }; }
    await() { for _ in $(seq 1500); do eval "$1" && return; sleep .02; done; echo "never: $1" >&2; exit 1; }
    # ended STATUS PATTERN: the last background job ends so, with one line in the file err.
    ended() {
        local status=0; wait $! || status=$?
        [[ $status = $1 && $(wc -l < err) = 1 && $(< err) = $2 ]] || is "$status $(< err)" "$1 $2"
        nothing-left
    }
    fails() { timeout 60 "${@:3}" 2> err & ended "$1" "$2"; }
    # A rank that reports in, and waits for the file go.
    waiter='echo $$ > pid.$PMI_RANK; until [ -e go ]; do sleep .05; done; hostname'
    started() { await '[ -s pid.0 -a -s pid.1 -a -s pid.2 ]'; }
    daemon() { awk '/^PPid/ { print $2 }' /proc/$(< pid.$1)/status; }
"#;

fn script(text: &str) -> Result<Job> {
    Job::script(&[PRELUDE, text].concat())
}

fn on_cluster(text: &str) -> Result<()> {
    script(text)?.on_cluster()?.run()?.exited(0)
}

fn ranks_start_as_typed() -> Result<()> {
    on_cluster(
        r#"
        place='echo $PMI_RANK $(hostname) $MPI_LOCALRANKID/$OMPI_COMM_WORLD_LOCAL_SIZE'
        is "$(mpirun --host node1:2,node0,node2 sh -c "$place" | sort | xargs)" \
            '0 node1 0/2 1 node1 1/2 2 node0 0/1 3 node2 0/1'
        is "$(mpirun --host node2,node1 -prepend-pattern '%h ' hostname | sort | xargs)" \
            'node1 node1 node2 node2'

        odd=$'a  b\'"$HOME`x`\\ *\n;!\xff'
        mkdir -p "$odd/bin" && cp "$bin/mpirun" "$bin/orted" "$odd/bin" && cd "$odd"
        show='printf "[%s]" "$@" "$A" "$B" "$OMPI_MCA_any" "$(pwd -P)"'
        is "$(A=$odd bin/mpirun --host node1 -x "B=$odd" --mca any 'x "y' sh -c "$show" sh "$odd" '')" \
            "[$odd][][$odd][$odd][x \"y][$(pwd -P)]"
        cd ..

        # A host with one CPU has one slot, whatever this one has.
        printf '#!/bin/sh\nexec taskset -c %s "$@"\n' $(awk -F'[^0-9]+' '/Cpus_allowed_list/ { print $2 }' /proc/self/status) > narrow
        chmod +x narrow && echo node1 > hosts
        is "$(mpirun --hostfile hosts --launch-agent "$PWD/narrow orted" hostname)" node1

        # Only the program that a host runs has to be there.
        cp /bin/hostname /dev/shm/only-here
        is "$(mpirun --host node0,node1 -n 1 /dev/shm/only-here : -n 1 hostname | sort | xargs)" 'node0 node1'
        rm /dev/shm/only-here

        is "$(mpirun $all -n 1 sh -c 'ss -Hltup | grep -c "mpirun\|skein"; pgrep -cx orted; true' | xargs)" '0 0'
        "#,
    )
}

fn launchers_are_chosen_and_given_no_secret() -> Result<()> {
    on_cluster(
        r#"
        cat > agent <<END
#!/bin/sh
echo "\$(hostname) \$*" >> $PWD/log
echo Welcome; printf 'no line end' >&2
exec ssh "\$@"
END
        chmod +x agent
        logins() { rm -f log; mpirun -launcher ssh -launcher-exec "$PWD/agent" "$@" true 2>&1; sort log | xargs; }
        is "$(logins $all)" 'node0 node1 /bin/sh node0 node2 /bin/sh'
        is "$(logins $all --mca plm_rsh_num_concurrent 1)" 'node0 node1 /bin/sh node1 node2 /bin/sh'
        is "$(logins $all --mca plm_rsh_num_concurrent 1 --mca plm_rsh_no_tree_spawn 1)" \
            'node0 node1 /bin/sh node0 node2 /bin/sh'
        echo 'root@node1 slots=1 port=22' > hosts
        is "$(logins --hostfile hosts --mca plm_rsh_args -q)" 'node0 -q -l root -p 22 node1 /bin/sh'

        mkdir elsewhere && cp "$bin/mpirun" elsewhere
        is "$(elsewhere/mpirun --prefix "$bin/.." -iface eth0 --host node1 hostname)" node1

        mpirun $all sh -c "echo \$SKEIN_JOB_KEY > key.\$PMI_RANK; $waiter" > /dev/null & started
        is "$(cat /proc/[0-9]*/cmdline 2> /dev/null | grep -acFf key.1)" 0
        touch go; wait $!
        "#,
    )
}

fn streams_and_statuses() -> Result<()> {
    on_cluster(
        r#"
        sum=$(seq 200000 | cksum)
        for oob in tcp ud; do
            export OMPI_MCA_oob=$oob
            is "$(seq 200000 | mpirun --host node1,node0 -l cksum | sort | xargs)" "[0] $sum [1] $(: | cksum)"
            is "$(seq 200000 | mpirun $all --stdin all cksum | xargs)" "$sum $sum $sum"
            is "$(mpirun --host node2 cat "$BASH" | cksum)" "$(cksum < "$BASH")"
            mpirun $all sh -c 'yes $(hostname)-0123456789 | head -n 50000' > lines
            is "$(sort lines | uniq -c | xargs)" "$(echo 50000\ node{0,1,2}-0123456789)"
        done
        unset OMPI_MCA_oob
        is "$(yes | mpirun --host node1 head -n 1)" y
        is "$(mpirun --host node1 sh -c 'printf out; printf err >&2' 2> err) $(< err)" 'out err'
        is "$(mpirun $all sh -c 'sleep $((PMI_RANK / 2 * 3)); hostname' | wc -l)" 3
        last='[ $PMI_RANK = 2 ] && "$@"; sleep 999'
        fails 3 'mpirun: rank 2 on node2 exited with status 3' mpirun $all sh -c "$last" sh exit 3
        fails 137 'mpirun: rank 2 on node2 was killed by signal 9*' \
            mpirun $all sh -c "$last" sh eval 'kill -9 $$'
        fails 110 '*timed out*' mpirun $all --timeout 1 sleep 999
        "#,
    )
}

fn streams_push_back() -> Result<()> {
    on_cluster(
        r#"
        # Each stall is longer than a host may be silent.
        export OMPI_MCA_orte_heartbeat_timeout=3
        flood='head -c 20000000 /dev/zero; touch written'
        is "$(mpirun --host node1 sh -c "$flood" | { sleep 4; ls; wc -c; })" 20000000
        rm written
        is "$(sh -c "$flood" | mpirun --host node1 sh -c 'sleep 4; ls; wc -c')" 20000000
        "#,
    )
}

fn signals_reach_every_host() -> Result<()> {
    on_cluster(
        r#"
        traps='trap "echo usr1" USR1; trap "echo term; exit" TERM; echo $$ > pid.$PMI_RANK; while :; do read -t .05 <> never; done'
        stopped() { cat /proc/$(< pid.0)/status /proc/$(< pid.1)/status /proc/$(< pid.2)/status /proc/$!/status | grep -c '^State:.T'; }
        mkfifo never
        mpirun $all --mca orte_heartbeat_timeout 3 --report-pid pid bash -c "$traps" > out 2> err & started
        is "$(< pid)" $!
        kill -TSTP $!; await '[ $(stopped) = 4 ]'
        reset-connections node1; sleep 4
        kill -CONT $!; await '[ $(stopped) = 0 ]'
        kill -USR1 $!; await '[ $(grep -c usr1 out) = 3 ]'
        kill -TERM $!; ended 143 '*SIGTERM*'
        is "$(grep -c term out)" 3

        rm pid.*; mpirun $all sh -c "setsid sleep 999 & $waiter" & started
        kill -KILL $!; nothing-left

        # With the head killed too, nobody tells the daemons.
        rm pid.*; mpirun $all --mca orte_heartbeat_timeout 3 sh -c "$waiter" & started
        kill -KILL $! $(daemon 0); await '! pgrep -x -r R,S,D orted > /dev/null'
        "#,
    )
}

fn failed_starts_name_the_host() -> Result<()> {
    on_cluster(
        r#"
        fails 1 'mpirun: 10.77.0.9: cannot start the daemon: ssh: connect to host*' \
            mpirun --host node0,node1,10.77.0.9 sleep 999
        printf 'node1 slots=1\nno-such-user@node2 slots=1\n' > hosts
        fails 1 'mpirun: node2: *Permission denied*' mpirun --hostfile hosts sleep 999
        fails 1 'mpirun: node2: *Permission denied*' \
            mpirun --hostfile hosts --mca plm_rsh_num_concurrent 1 sleep 999
        fails 1 'mpirun: node1: */no where/bin/orted is not there*--prefix' \
            mpirun --prefix '/no where' --host node0,node1 sleep 999
        fails 1 '*-oProxyCommand*' mpirun --host -oProxyCommand true
        fails 1 '*no-such-shell*plm_rsh_agent' mpirun -launcher-exec no-such-shell $all true
        fails 1 'mpirun: node1: *silent for 1 s*orte_startup_timeout*' \
            mpirun --host node1 --mca plm_rsh_agent 'sh -c "exec sleep 999"' --mca orte_startup_timeout 1 true

        cp /bin/sleep /dev/shm; on node1 cp /bin/sleep /dev/shm; mkdir /dev/shm/here
        mpirun $all /dev/shm/sleep 999 2> missing || is $? 127
        (cd /dev/shm/here; mpirun --host node1 true) 2> nowhere || is $? 1
        rm -r /dev/shm/*; on node1 rm /dev/shm/sleep
        grep -x 'mpirun: node2: program "/dev/shm/sleep" not found.*' missing
        grep -x 'mpirun: node1: cannot enter /dev/shm/here.*--wdir' nowhere

        # The daemon reads the parameter files of its own host.
        echo 'orte_startup_timeout = soon' > theirs
        fails 1 'mpirun: node1: *mca-params.conf:1: orte_startup_timeout cannot be*' sh -c "
            mkdir -p home/.openmpi; cp theirs home/.openmpi/mca-params.conf
            mpirun --host node1 --launch-agent 'env HOME=$PWD/home orted' true"
        "#,
    )
}

fn a_firewalled_control_port() -> Result<()> {
    on_cluster(
        r#"
        nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }
             add rule inet wall in tcp dport 50000-50009 drop'
        fails 1 'mpirun: node1: *cannot be reached*10.77.0.1:5000*' \
            mpirun --host node1 --mca btl_tcp_ports 50000-50009 true
        grep -F '[fd77::1]:5000' err
        is "$(mpirun --host node1 --mca btl_tcp_ports 50010-50019 hostname)" node1
        "#,
    )
}

fn resets_and_outages_are_survived() -> Result<()> {
    on_cluster(
        r#"
        count='echo $$ > pid.$PMI_RANK; n=0; until [ -e go ]; do seq -f "$PMI_RANK %.0f" $((n + 1)) $((n += 2000)); sleep .02; done; echo $PMI_RANK $((n + 1)) end'
        mpirun $all --mca plm_rsh_num_concurrent 1 bash -c "$count" > out 2> err & started
        for host in node1 node2 node0; do await "reset-connections $host 2> /dev/null"; sleep .3; done
        await '! pgrep -x ssh > /dev/null'
        cut-off node2; sleep 2; restore-network
        touch go; wait $!
        is "$(awk '$2 != ++seen[$1] { print "bad:", $0; exit } $3 { print $3 }' out | xargs)$(< err)" 'end end end'
        "#,
    )
}

fn lost_hosts_end_the_job() -> Result<()> {
    on_cluster(
        r#"
        mpirun $all sh -c "$waiter" 2> err & started
        kill -KILL $(daemon 1); ended 1 'mpirun: node1: lost the host: *'

        # The daemon that is cut off must end its rank unasked.
        rm pid.*; mpirun $all --mca orte_heartbeat_timeout 3 sh -c "$waiter" 2> err & started
        cut-off node2
        await "[ ! -e /proc/$(< pid.2) ]"
        await '[ -s err ]'; restore-network
        ended 1 'mpirun: node2: lost the host: it was silent for 3 s*'
        "#,
    )
}

fn ranks_move_off_lost_hosts() -> Result<()> {
    on_cluster(
        r#"
        # lose RANK FLAGS: kills that rank's daemon, and lets the restarted job end.
        lose() {
            rm -f pid.* go
            mpirun --max-restarts 1 --keep-file . -n 2 "${@:2}" sh -c "$waiter" > out 2> err &
            await '[ -s pid.0 -a -s pid.1 ]'
            kill -KILL $(daemon $1); await '[ -s err ]'; touch go
        }
        restarted='mpirun: node1: lost the host: *; restarted from the beginning in *'
        lose 1 $all; ended 0 "$restarted"; is "$(sort out | xargs)" 'node0 node2'
        lose 0 --host node1,node2; ended 0 "$restarted"; is "$(xargs < out)" 'node2 node2'
        lose 0 --host node1,node2 --nooversubscribe; ended 1 '*cannot restart the job: no host*'
        "#,
    )
}

fn under_slurm() -> Result<()> {
    let text = r#"
        step='echo $(hostname):$(tr "\0" "\n" < /proc/$PPID/environ | grep -c ^SLURM_STEP_ID=)'
        is "$(salloc -Q -N 3 -n 6 mpirun sh -c "$step" | sort | xargs)" \
            'node0:0 node0:0 node1:1 node1:1 node2:1 node2:1'
        is "$(seq 3 | salloc -Q -w node1,node2 -n 2 mpirun cat | xargs)" '1 2 3'
        is "$(salloc -Q -w node1 -n 1 mpirun -launcher ssh sh -c "$step")" node1:0
        salloc -Q -w node2 -n 1 mpirun --prefix /nowhere true 2> err || true
        grep -x 'mpirun: node2: .*/nowhere/bin/orted is not there.*' err

        salloc -Q -N 3 -n 3 mpirun sh -c "$waiter" > out & started
        reset-connections node1; sleep 3
        touch go; wait $!
        is "$(sort out | xargs)" 'node0 node1 node2'
        await '[ -z "$(squeue -h)" ]'
    "#;
    script(text)?.on_slurm_cluster()?.run()?.exited(0)
}
