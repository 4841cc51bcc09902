//! Which programs start, how many times, where, and with what environment.

mod common;

use common::{prints, says};

#[test]
fn too_few_slots_are_refused_with_their_source_and_the_remedy() {
    let script = "echo 'localhost slots=1' > hosts; mpirun --hostfile hosts -np 2 echo ran";
    assert_eq!(says(script, 1, &["1 slot ", "hosts:1", "--oversubscribe"]).stdout, "");
    says("mpirun -H localhost,127.0.0.1 -n 3 true", 1, &["2 slots", "--host"]);
    says(
        "echo localhost max_slots=2 > h; mpirun --hostfile h --oversubscribe -n 3 true",
        1,
        &["max_slots=2"],
    );
    prints("mpirun -n 37 echo x | wc -l", "37");
}

#[test]
fn every_way_to_allow_oversubscription_works() {
    for command in [
        "mpirun --oversubscribe",
        "mpirun --map-by :OVERSUBSCRIBE",
        "OMPI_MCA_rmaps_base_oversubscribe=1 mpirun",
        "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe mpirun",
        "echo 'rmaps_base_oversubscribe = true' > .openmpi/mca-params.conf; mpirun",
        "echo 'rmaps_default_mapping_policy = :oversubscribe' > .openmpi/mca-params.conf; mpirun",
    ] {
        prints(&format!("mkdir .openmpi; {command} -H localhost:1 -n 2 echo x"), "x\nx");
    }
}

#[test]
fn without_a_count_each_slot_gets_a_rank() {
    prints(
        r"printf '\xef\xbb\xbf# mine\r\n\r\nLocalHost\tSlots = 3\r\n' > h; mpirun --hostfile h echo | wc -l",
        "3",
    );
    prints("echo localhost:5 > h; mpiexec -f h echo | wc -l", "5");
    prints("echo localhost:2 > h; HYDRA_HOST_FILE=h mpiexec -n 3 echo | wc -l", "3");
    prints("mpiexec -hosts localhost -ppn 3 echo | wc -l; mpirun -N 4 echo | wc -l", "3\n4");
    prints(
        "printf 'far slots=9\nlocalhost slots=3' > h; mpirun --hostfile h -H localhost echo | wc -l",
        "3",
    );
    prints(
        "echo localhost:1 > a; echo localhost:2 > b; mpirun -hostfile a -n 1 echo : -hostfile b echo | wc -l",
        "3",
    );
}

#[test]
fn bad_input_gets_one_line_before_anything_starts() {
    for (script, expected) in [
        ("mpirun --tag-ouptut echo ran", "did you mean --tag-output"),
        ("mpirun -n 2", "no program"),
        ("mpirun --hostfile absent echo ran", "absent: cannot read"),
        ("printf 'localhost\nlocalhost solts=2' > h; mpirun --hostfile h echo ran", "h:2: "),
        ("printf 'echo ran\n-n x echo' > a; mpirun --app a", "a:2: -n: "),
        ("mpirun --bind-to croe echo ran", "--bind-to: "),
        ("mpirun --map-by slot:pe=60000 echo ran", "60000 cores"),
        ("mpirun -n 2 --stdin 2 echo ran", "--stdin: "),
        ("mpirun -n 1 echo ran : --wdir absent echo", "--wdir: cannot enter absent"),
        ("ulimit -n 100; mpirun -n 64 echo ran", "ulimit -Hn"),
    ] {
        assert_eq!(says(script, 1, &[expected]).stdout, "");
    }
}

#[test]
fn no_remote_shell_or_consent_for_root_is_needed_and_no_file_is_touched() {
    let script = "mkdir tmp; touch tmp/mine; export TMPDIR=$PWD/tmp; e=$(type -P echo)
        PATH=$PREFIX/bin mpirun -n 2 $e a; PATH=$PREFIX/bin mpirun --allow-run-as-root -n 1 $e b; ls -A tmp";
    prints(script, "a\na\nb\nmine");
}

#[test]
fn ranks_get_both_launchers_variables() {
    let show = "echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $PMI_RANK/$PMI_SIZE \
        $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE $MPI_LOCALRANKID/$MPI_LOCALNRANKS \
        $(test -S /dev/fd/$PMI_FD && echo socket)";
    prints(
        &format!("PMI_RANK=7 PMI_FD=9 mpirun -n 2 sh -c '{show}' | sort"),
        "0/2 0/2 0/2 0/2 socket\n1/2 1/2 1/2 1/2 socket",
    );
}

#[test]
fn each_program_has_its_own_arguments_directory_and_variables() {
    let script = r#"mkdir d; echo 'echo $PMI_RANK $(basename $PWD) $A$B$C "$1"' > show; chmod +x show
        C=c mpirun -x A=a -n 1 -env B b show 'x  y' : -n 1 --wdir d -envlist PATH ./show -n | sort"#;
    prints(script, "0 home abc x  y\n1 d a -n");
}

#[test]
fn an_appfile_lists_programs_in_order() {
    let script = r#"cat > apps <<'END'
# two programs
-np 2 -x A=line sh -c 'echo $PMI_RANK $A "a # kept"' # dropped
  // dropped too

sh -c 'echo $PMI_RANK $A'
END
        mpirun -x A=all -n 1 --app apps | sort"#;
    prints(script, "0 line a # kept\n1 line a # kept\n2 all");
}

#[test]
fn no_word_of_an_appfile_or_of_a_variable_is_lost() {
    prints("echo '-n 1 echo s3://b/m run#1 // 50' > a; mpirun --app a", "s3://b/m run#1 // 50");
    prints("echo '-n 1 echo \\d+ a\u{3000}b' > a; mpirun --app a", "\\d+ a\u{3000}b");
    prints("A=1 B=2 C=3 mpirun -genvlist A -n 1 -envlist B /bin/sh -c 'echo $A$B$C'", "12");
    prints("mpirun -n 1 -genv A=3 nice printenv A", "3");
    prints("echo '-n 1 -env A=u://v#w -x B=#1 printenv A B' > a; mpirun --app a", "u://v#w\n#1");
    prints(r#"printf -- '-n 1 \\\n# why\necho ":" a :\n' > a; mpirun -configfile a"#, ": a");
    says(r"printf 'echo caf\xe9' > a; mpirun --app a", 1, &["a:1: ", "UTF-8"]);
    says("echo 'echo a : -n 2' > a; mpirun --app a", 1, &["a:1: ", "no program"]);
    let lines = r"printf -- '-x A=1 -n 1 printenv A : -n 1 printenv A\n' > a";
    prints(&format!("{lines}; mpirun -x A=2 --app a | sort"), "1\n2");
    prints("echo 'printenv A : printenv A' > a; mpirun --app a -n 1 -env A=4", "4\n4");
}

const MASK: &str = "grep Cpus_allowed_list /proc/self/status";

#[test]
fn binding_stays_inside_the_mask() {
    let cpu = *opal::cpus::allowed().last().unwrap();
    for flags in ["-n 4", "-n 4 --bind-to core", "--map-by package"] {
        prints(
            &format!("taskset -c {cpu} mpirun {flags} {MASK} | cut -f2 | uniq"),
            &cpu.to_string(),
        );
    }
}

#[test]
fn a_lone_rank_is_unbound_and_a_full_job_has_a_cpu_for_each_rank() {
    prints(&format!("diff <({MASK}) <(mpirun -n 1 {MASK})"), "");
    let cpus = opal::cpus::usable().to_string();
    prints(
        &format!("mpirun --bind-to hwthread {MASK} | cut -f2 | grep -v '[-,]' | sort -u | wc -l"),
        &cpus,
    );
}

#[test]
fn the_installed_audit_library_is_given_to_ranks_unless_refused() {
    // The empty file cannot be loaded, which the loader only mentions.
    let script = r#"show() { mpirun -n 1 "$@" sh -c 'echo "<${LD_AUDIT#$PREFIX}>"' 2>/dev/null; }
        show; mkdir $PREFIX/lib; touch $PREFIX/lib/libskein_audit.so; show; show -x LD_AUDIT=mine; show --no-redirect"#;
    prints(script, "<>\n</lib/libskein_audit.so>\n</lib/libskein_audit.so:mine>\n<>");
}
