//! What an operator installs and checks: the modulefile, and `skein-check`.

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Job, Trial, compile_with, prefix, require_programs};

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        the_module_gives_us_programs_built_for_mpich,
        the_check_gives_each_pairs_route,
        the_check_finds_bad_pairs,
    ]
}

const PRELUDE: &str = r#"
    # ends STATUS COMMAND...: its status matches the pattern. All that it prints is in the file out.
    ends() { local status=0; "${@:2}" > out 2>&1 || status=$?; [[ $status = $1 ]] || is "$(< out) $status" "$1"; }
    # has COUNT REGEX: so many lines of that file match.
    has() { [ "$(grep -cE "$2" out)" = "$1" ] || is "$(< out)" "$1 times $2"; }
    figures=' +[0-9.]+ us +[0-9.]+ MB/s +(ok|SLOW)'
"#;

pub fn script(text: &str) -> Result<Job> {
    Job::script(&[crate::launch::PRELUDE, PRELUDE, text].concat())
}

fn the_module_gives_us_programs_built_for_mpich() -> Result<()> {
    let text = r#"
        cp -al "$1" 'moved tree' 2> /dev/null || cp -a "$1" 'moved tree'
        mkdir linked copied; ln -s "$PWD/moved tree/share/modulefiles/skein-mpi" linked
        cp -rL linked/skein-mpi copied
        ours() { env | grep -v '^_' | grep -E 'moved tree|libc-freeres' > out || true; }

        for start in "$lmod/lmod/lmod/init/bash" /usr/share/modules/init/bash; do (
            . "$start"
            export MODULEPATH=$PWD/copied
            module load skein-mpi 2> out || true; grep -q 'does not hold' out
            export MODULEPATH=$PWD/linked
            module load skein-mpi
            [ "$(command -v skein-check)" = "$PWD/moved tree/bin/skein-check" ]
            ends 0 "$2"; has 1 'passed on Skein MPI'
            module unload skein-mpi
            ours; has 0 .
        ) done

        . /usr/share/modules/init/bash
        module use "$PWD/moved tree/share/modulefiles"; module load skein-mpi
        for protocol in pmi2 pmix; do
            ends 0 srun --mpi=$protocol -N 2 -n 3 "$2"; has 3 'of 3 passed on Skein MPI'
        done
        ends 0 srun -n 1 "$3" --version; has 1 '^Open MPI v5'
        ends 0 mpirun --no-redirect -n 1 sh -c 'echo "<$LD_AUDIT>"'; has 1 '^<>$'
    "#;
    crate::pmix::require_pmix()?;
    require_programs(&[("modulecmd", "environment-modules")])?;
    let mpich = Package::Mpich.prefix()?;
    let rpath = format!("-Wl,-rpath,{}/lib,--disable-new-dtags", mpich.display());
    let for_mpich = compile_with(&mpich.join("bin/mpicc"), "site", "programs/hello.c", &[&rpath])?;
    let on_open_mpi = Package::OpenMpi5.prefix()?.join("bin/ompi_info");
    let job = script(text)?.arg(prefix()?).arg(for_mpich).arg(on_open_mpi);
    job.env("lmod", Package::Lmod.prefix()?).on_slurm_cluster()?.run()?.exited(0)
}

fn the_check_gives_each_pairs_route() -> Result<()> {
    let text = r#"
        ends 0 salloc -Q -N 3 skein-check
        has 3 "^(node.)\[.\] +\1\[.\] +sm$figures"; has 3 " tcp eth0$figures"
        has 1 '^6 pairs on 3 hosts: .* 0 failed'

        ip link add fast0 type veth peer name fast1 netns node1
        ip addr add 10.78.0.1/24 dev fast0; ip link set fast0 up
        on node1 sh -c 'ip addr add 10.78.0.2/24 dev fast1; ip link set fast1 up'
        ends 1 skein-check --host node0,node1 -N 1 -iface 10.78.0.0/24 --min-bandwidth 1e9
        has 1 '^node0\[0\] +node1\[1\] +tcp fast0/fast1 .* FAILED: under --min-bandwidth'

        ends 0 srun --mpi=pmix -N 3 skein-check --rounds 1
        has 1 " tcp [a-z01/]+$figures"; has 1 'covers 1 of the 3 pairs of hosts; raise --rounds'
    "#;
    crate::pmix::require_pmix()?;
    script(text)?.on_slurm_cluster()?.run()?.exited(0)
}

/// Every host reaches `mpirun` on node0, so the job itself runs.
fn the_check_finds_bad_pairs() -> Result<()> {
    let text = r#"
        check='skein-check --host node0,node1,node2 -N 1 --mca btl_tcp_if_include 10.77.0.0/24'
        rule() { on $1 nft "flush ruleset; add table inet t; add chain inet t in { type filter hook input priority 0; }; add rule inet t in $2"; }

        rule node2 'ip saddr 10.77.0.2 drop'
        ends 1 $check --mca btl_tcp_connect_timeout 2
        has 1 '^node1\[1\] +node2\[2\] .* FAILED: node1: .*10\.77\.0\.3.*firewalls'
        has 2 " tcp eth0$figures"

        rule node2 'ip saddr 10.77.0.2 meta l4proto tcp meta length > 20000 @th,80000,16 set 0x5555'
        tc qdisc add dev port1 root tbf rate 20mbit burst 70kb latency 1s
        ends 1 $check
        has 1 '^node1\[1\] +node2\[2\] .* FAILED: node2: a message of [0-9]+ bytes arrived with wrong data'
        has 1 '^node0\[0\] +node1\[1\] .* [0-4]\.. MB/s +SLOW'
    "#;
    script(text)?.on_cluster()?.run()?.exited(0)
}
