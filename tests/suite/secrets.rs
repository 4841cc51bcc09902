//! What somebody on the network can read or change of a job's traffic.

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, require_programs, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_capture_holds_no_secret,
        changed_packets_and_resets_change_no_answer,
        every_size_and_mode_of_message_can_be_encrypted,
        an_encrypted_job_takes_no_verbs,
        a_restart_takes_new_parameters,
    ]
}

/// `seen COMMAND...` prints the secrets that a packet capture on `node1` holds after the command. The
/// capture runs until it has a marker datagram that is sent last, so it misses no earlier packet.
const CAPTURE: &str = r#"
    seen() {
        rm -f capture log
        on node1 sh -c 'echo $$ > pid; exec tcpdump -i any -B 65536 --immediate-mode -U -Z root -w capture' 2> log &
        until grep -qs listening log; do kill -0 $!; sleep 0.02; done
        "$@" > output
        until grep -qa the-last-packet capture; do echo the-last-packet > /dev/udp/node1/9; sleep 0.05; done
        kill $(< pid); wait $!
        echo "seen:" $(grep -aoE 'secret-(variable|argument|input|message|parameter)' capture | sort -u)
    }
"#;

fn a_capture_holds_no_secret() -> Result<()> {
    require_programs(&[("tcpdump", "tcpdump")])?;
    let script = r#"
        export OMPI_MCA_oob_ud_carrier=udp
        for way in 'plm ssh' 'oob ud --mca plm ssh' 'plm slurm'; do
            TOKEN=secret-variable seen salloc -Q -N 2 mpirun --mca $way --host node1 \
                sh -c 'echo $TOKEN $0 $(cat)' secret-argument <<< secret-input
            cat output
        done
        # The second job shows that a capture does find what is not encrypted.
        for flag in --encrypt ''; do
            MESSAGE=secret-message seen mpirun $flag -n 2 --host node0:1,node1:1,node2:1 \
                env -u OMPI_MCA_btl_encrypt "$1"
        done
    "#;
    let job = Job::script(&[CAPTURE, script].concat())?;
    let outcome = job.arg(compile("programs/secret.c", Abi::Mpich)?).on_slurm_cluster()?.run()?;
    let control = "seen:\nsecret-variable secret-argument secret-input\n".repeat(3);
    let expected = control + "seen:\nseen: secret-message\n";
    outcome.check(outcome.stdout == expected, expected)?;
    outcome.exited(0)
}

/// One long packet in fifty is corrupted, both on the control channel and between ranks.
fn changed_packets_and_resets_change_no_answer() -> Result<()> {
    let script = r#"
        export OMPI_MCA_btl_tcp_ports=20000-20009
        change='meta length > 200 numgen inc mod 50 0 counter @th,800,16 set 0x4141'
        on node1 nft "add table inet changes
            add chain inet changes in { type filter hook input priority 0; }
            add rule inet changes in tcp sport 20000-20009 $change
            add rule inet changes in tcp dport 20000-20009 $change"
        seq 500000 > input
        mpirun --host node1 cat < input | cmp - input
        mpirun --encrypt --host node0:1,node1:2,node2:1 "$1" &
        until [ -e running ]; do kill -0 $!; sleep 0.05; done
        for host in node1 node2 node0; do reset-connections $host; sleep 0.3; done
        touch stop; wait $!
        on node1 nft list table inet changes | grep -q 'counter packets [1-9]'
    "#;
    let job = Job::script(script)?.arg(compile("programs/churn.c", Abi::Mpich)?);
    job.on_cluster()?.run()?.passed(4)
}

fn every_size_and_mode_of_message_can_be_encrypted() -> Result<()> {
    ["p2p_sizes", "p2p_modes", "win_data"].into_iter().try_for_each(|name| {
        let job = Job::mpirun(3)?.args(["--encrypt", "--mca", "btl", "tcp,self"]);
        job.arg(compile(&format!("c/{name}.c"), Abi::Mpich)?).isolated()?.run()?.passed(3)
    })
}

fn an_encrypted_job_takes_no_verbs() -> Result<()> {
    let job = Job::mpirun(2)?.args(["--encrypt", "--mca", "btl", "openib,self"]);
    let outcome = job.arg(compile("c/groups.c", Abi::Mpich)?).isolated()?.run()?;
    outcome.failed_saying(&["no encrypted transport"])
}

/// `churn` runs until there is a file `stop`.
fn a_restart_takes_new_parameters() -> Result<()> {
    let script = r#"
        mpirun -n 2 --mca btl tcp,self --checkpoint-dir saved --checkpoint-on-signal USR1 "$1" 2> err &
        until [ -e running ]; do kill -0 $!; sleep 0.05; done
        kill -USR1 $!; wait $! || [ $? = 75 ]
        ompi-restart --mca btl_encrypt 1 --mca btl_tcp_ports 20000-20009 saved 2> err &
        until ss -Htn state established 'sport >= :20000 and sport <= :20009' | grep -q .; do kill -0 $!; sleep 0.05; done
        touch stop; wait $!
    "#;
    let job = Job::script(script)?.arg(compile("programs/churn.c", Abi::Mpich)?);
    job.isolated()?.run()?.passed(2)
}
