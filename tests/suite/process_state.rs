//! What a whole process keeps across snapshots and restores besides its memory and files, with the
//! programs in `programs/process_state`: clocks, timers, signals, and calls that are under way.

use std::path::{Path, PathBuf};

use anyhow::Result;
use skein_tests::outside::{self, Package};
use skein_tests::{Abi, Job, Trial, compile, compile_with, prefix, trials};

use crate::recovery::script;

pub fn trials() -> Vec<Trial> {
    if !cfg!(target_arch = "x86_64") {
        let all = || Err(skein_tests::missing("x86-64"));
        return vec![skein_tests::trial("process_state::all", all)];
    }
    trials![
        clocks_go_on_after_kills,
        clocks_go_on_from_host_to_host,
        clocks_go_on_behind_a_preloaded_library,
        clocks_go_on_in_other_languages,
        a_program_with_its_own_clock_is_refused,
        timers_and_signals_come_back,
        no_call_is_cut_short,
        no_call_is_cut_short_where_calls_share_an_instruction,
        a_writev_that_waits_for_room_is_finished,
        snapshots_hide_no_deadlock,
        snapshots_hide_no_deadlock_across_hosts,
        a_restore_works_under_glibc_2_28,
        a_restore_works_under_glibc_2_34,
    ]
}

const PRELUDE: &str = r#"
    # A rank starts with the variables in $variables.
    launch=(mpirun -n 1 --bind-to none --checkpoint-dir "$dir")
    rank() { for it in $(< /proc/$1/task/$1/children); do ! grep -qsz ^PMI_RANK= /proc/$it/environ || echo $it; done; }
    newest() { echo $((10#0$(last_stable 2> /dev/null))); }
    # lives N: the job in the background has announced its Nth life.
    lives() { await "grep -qx 'life $1' out || ! kill -0 $!"; grep -x "life $1" out; }
    passed() { wait $!; grep 'passed on' out; rm -r go "$dir"; }

    # kills COUNT SNAPSHOTS PROGRAM: its rank is killed after so many snapshots of each life.
    kills() {
        "${launch[@]}" --checkpoint-every 0.01 --max-restarts $1 env ${variables-} "$3" > out 2> err &
        for life in $(seq $1); do
            lives $life
            await "[ \$(newest) -gt $(($(newest) + $2)) ]"
            kill -KILL $(rank $!)
        done
        lives $(($1 + 1)); touch go; passed
        is "$(grep -c 'restarted from snapshot' err) $(grep -vc timerfd err)" "$1 $1"
    }

    # booted SECONDS COMMAND...: as on a host that has been up so much longer.
    booted() { exec unshare --time --fork --monotonic $1 --boottime $((2 * $1)) "${@:2}" > out 2> err; }
    # hops PROGRAM: it is resumed on hosts that have booted later and earlier.
    hops() {
        unshare --time --fork true 2> /dev/null || exit 77
        booted 1000000 "${launch[@]}" env ${variables-} "$1" &
        local life=0
        for ahead in 0 3000000 500000; do
            lives $((++life)); sleep .3
            ompi-checkpoint --term $(< /proc/$!/task/$!/children) > answer; status 75 wait $!
            booted $ahead ompi-restart "$dir" &
        done
        lives $((++life)); sleep .3; touch go; passed
    }
"#;

fn scripted(text: &str, program: PathBuf) -> Result<Job> {
    Ok(script(&[PRELUDE, text].concat(), program)?.timeout(240))
}

fn run(job: Job) -> Result<()> {
    let outcome = job.run()?;
    if outcome.status.code() == Some(77) {
        return Err(skein_tests::missing("root, and a kernel with time namespaces"));
    }
    outcome.exited(0)
}

fn built(name: &str, variant: &str, flags: &[&str]) -> Result<PathBuf> {
    let source = format!("programs/process_state/{name}.c");
    compile_with(&prefix()?.join("bin/mpicc"), variant, &source, &[flags, &["-lrt"]].concat())
}

fn check(text: &str, name: &str) -> Result<()> {
    run(scripted(text, built(name, "state", &[])?)?)
}

/// Runs the program at a fixed address, with `shared_call` in front of the C library.
fn check_preloaded(text: &str, name: &str) -> Result<()> {
    let source = "programs/process_state/shared_call.c";
    let library = compile_with(Path::new("cc"), "state", source, &["-shared", "-fPIC", "-ldl"])?;
    let text = format!(r#"cp "$2" library; variables=LD_PRELOAD=./library; {text}"#);
    run(scripted(&text, built(name, "fixed", &["-fno-pie", "-no-pie"])?)?.arg(library))
}

fn clocks_go_on_after_kills() -> Result<()> {
    check(r#"kills 4 2 "$program""#, "clocks")
}

fn clocks_go_on_from_host_to_host() -> Result<()> {
    check(r#"hops "$program""#, "clocks")
}

fn clocks_go_on_behind_a_preloaded_library() -> Result<()> {
    check_preloaded(r#"hops "$program""#, "clocks")
}

/// In these C++ and Fortran programs, it is the language's runtime that reads the clocks.
fn clocks_go_on_in_other_languages() -> Result<()> {
    crate::fortran::require_compiler()?;
    let built = |wrapper, source| {
        let source = format!("programs/process_state/{source}");
        compile_with(&prefix()?.join("bin").join(wrapper), "state", &source, &["-fopenmp"])
    };
    let job = scripted(r#"hops "$program"; hops "$2""#, built("mpicxx", "chrono.cpp")?)?;
    run(job.arg(built("mpifort", "stopwatch.f90")?))
}

fn a_program_with_its_own_clock_is_refused() -> Result<()> {
    let text = r#"
        "${launch[@]}" "$program" > out 2> err &
        lives 1
        status 1 ompi-checkpoint $! 2> answer
        grep 'rank 0 has clocks .* defines "clock_gettime" itself' answer
        touch go; wait $!; grep 'passed on' out
    "#;
    let source = skein_tests::source_dir().join("programs/process_state/shared_call.c");
    run(scripted(text, built("transfers", "own", &[&source.to_string_lossy(), "-ldl"])?)?)
}

fn timers_and_signals_come_back() -> Result<()> {
    check(r#"kills 15 2 "$program""#, "timers")
}

fn no_call_is_cut_short() -> Result<()> {
    check(r#"kills 3 25 "$program""#, "transfers")
}

fn no_call_is_cut_short_where_calls_share_an_instruction() -> Result<()> {
    check_preloaded(r#"kills 3 25 "$program""#, "transfers")
}

fn a_writev_that_waits_for_room_is_finished() -> Result<()> {
    let text = r#"
        mkfifo slow
        "${launch[@]}" --checkpoint-every 0.02 "$program" writev > slow 2> err &
        exec 3< slow
        await '[ $(newest) -ge 5 ]'
        is "$(cksum <&3)" "$(seq -f %07.0f 0 999999 | cksum)"
        wait $!; said 0
    "#;
    check(text, "transfers")
}

/// A script in which `deadlocks PERIOD ARGUMENT...` runs a job with periodic snapshots, and expects
/// a deadlock report.
fn deadlocking(text: &str) -> Result<Job> {
    let prelude = r#"
        deadlocks() {
            status 35 mpirun --timeout 40 --checkpoint-dir "$dir" --checkpoint-every "$@" 2> err
            said any 'deadlock: ranks .* can never go on'
            [ -n "$(last_stable)" ]; rm -r "$dir"
        }
    "#;
    scripted(&[prelude, text].concat(), compile("programs/mistakes.c", Abi::Mpich)?)
}

fn snapshots_hide_no_deadlock() -> Result<()> {
    run(deadlocking(
        r#"
        deadlocks 0.001 -n 3 "$program" ring
        deadlocks 0.5 -n 3 --mca btl tcp,self "$program" ring
        deadlocks 1.7 -n 4 "$program" collectives
        deadlocks 0.2 -n 2 "$program" long_sends
        deadlocks 0.2 -n 2 "$program" wrong_tag threads
        deadlocks 0.2 -n 3 "$program" beside_a_worker
        # A rank that waits for one that computes is left alone, and snapshots go on.
        job --checkpoint-every 0.1 "$program" computing; said 0
        [ $(newest) -ge 5 ]
    "#,
    )?)
}

fn snapshots_hide_no_deadlock_across_hosts() -> Result<()> {
    run(deadlocking(r#"deadlocks 0.1 -n 3 $all "$program" ring; nothing-left"#)?.on_cluster()?)
}

/// The ranks run on the loader and libraries of this `version` of glibc.
fn restore_under(version: &str) -> Result<()> {
    let environment = Package::Glibc.prefix()?.join(version);
    let root = outside::system_root(&environment);
    let flags = [
        format!("--sysroot={}", root.display()),
        format!("-B{}/usr/lib64", root.display()),
        format!("-Wl,--dynamic-linker={}/lib64/ld-linux-x86-64.so.2", root.display()),
        "-Wl,--allow-shlib-undefined".into(),
    ];
    let program = |name| built(name, version, &flags.each_ref().map(String::as_str));
    let text = r#"
        ln -s "$4" core; ln -s "$5/lib64" glibc; ln -s "$6/lib" gcc
        variables=LD_LIBRARY_PATH=$PWD/core:$PWD/glibc:$PWD/gcc
        env $variables LD_TRACE_LOADED_OBJECTS=1 "$2" | grep glibc/libc.so.6
        kills 3 2 "$2"
        kills 1 25 "$3"
        hops "$program"
    "#;
    let job = scripted(text, program("clocks")?)?.args([program("timers")?, program("transfers")?]);
    run(job.args([skein_tests::portable_prefix()?.join("lib"), root, environment]))
}

fn a_restore_works_under_glibc_2_28() -> Result<()> {
    restore_under("2.28")
}

fn a_restore_works_under_glibc_2_34() -> Result<()> {
    restore_under("2.34")
}
