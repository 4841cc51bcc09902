//! The headers agree with MPICH's for both ABIs, and the libraries export all that they declare.
//! MPICH's own C++ bindings find what they need.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use skein_tests::outside::Package;
use skein_tests::{Abi, Job, Trial, compile_with, prefix, scratch_dir, trial};

/// Names in MPICH's headers that the MPI standard does not define.
const MPICH_ONLY: [&str; 11] = [
    "MPI_ABI",
    "MPI_AINT_FMT_DEC_SPEC",
    "MPI_AINT_FMT_HEX_SPEC",
    "MPI_FILE_DEFINED",
    "MPI_H_ABI",
    "MPI_LAST_FUNC_T",
    "MPI_PROTO_H_INCLUDED",
    "MPI_T_BIND_INVALID",
    "MPI_T_PVAR_CLASS_INVALID",
    "MPI_T_SCOPE_INVALID",
    "MPI_T_VERBOSITY_INVALID",
];

const LAYOUTS: &str = "\
SIZE(MPI_Aint) SIZE(MPI_Count) SIZE(MPI_Offset) SIZE(MPI_Comm) SIZE(MPI_Datatype) SIZE(MPI_File)
SIZE(MPI_Errhandler) SIZE(MPI_Group) SIZE(MPI_Info) SIZE(MPI_Message) SIZE(MPI_Op) SIZE(MPI_Request)
SIZE(MPI_Session) SIZE(MPI_Win) SIZE(MPI_Status) SIZE(MPI_T_enum) SIZE(MPI_T_cb_safety)
SHOW(offsetof(MPI_Status, MPI_SOURCE)) SHOW(offsetof(MPI_Status, MPI_TAG))
SHOW(offsetof(MPI_Status, MPI_ERROR))
";

pub fn trials() -> Vec<Trial> {
    type Test = fn(&Header) -> Result<()>;
    let tests: [(&str, Test); 5] = [
        ("constants_and_layouts_equal_mpichs", constants_and_layouts_equal_mpichs),
        ("declarations_fit_mpichs", declarations_fit_mpichs),
        ("no_name_of_mpichs_is_missing", no_name_of_mpichs_is_missing),
        ("every_declared_symbol_is_exported", every_declared_symbol_is_exported),
        ("header_is_clean_c_and_cpp", header_is_clean_c_and_cpp),
    ];
    let both = tests.into_iter().flat_map(|test| [(test, Abi::Mpich), (test, Abi::Standard)]);
    both.map(|((name, test), abi)| {
        trial(format!("abi::{name}::{}", abi.name()), move || test(&Header::read(abi, name)?))
    })
    .chain(skein_tests::trials![mpichs_cxx_bindings_run_on_ours])
    .collect()
}

fn mpichs_cxx_bindings_run_on_ours() -> Result<()> {
    let mpich = Package::Mpich.prefix()?.display().to_string();
    let [include, lib, run_path] = [
        format!("-isystem{mpich}/include"),
        format!("-L{mpich}/lib"),
        format!("-Wl,-rpath,{mpich}/lib"),
    ];
    let flags = [&*include, &lib, &run_path, "-lmpicxx", "-lmpi"];
    let program = compile_with(Path::new("c++"), "prebuilt", "programs/cxx_bindings.cpp", &flags)?;
    Job::mpirun(2)?.arg(program).run()?.passed(2)
}

/// Our header for one ABI, and a directory for one test's files.
struct Header {
    abi: Abi,
    directory: PathBuf,
    text: String,
    scratch: PathBuf,
}

impl Header {
    fn read(abi: Abi, test: &str) -> Result<Self> {
        let directory = if abi == Abi::Mpich { "include" } else { "include/mpi_abi" };
        let directory = prefix()?.join(directory);
        let text = fs::read_to_string(directory.join("mpi.h"))?;
        let scratch = scratch_dir()?.join("abi").join(abi.name()).join(test);
        fs::create_dir_all(&scratch)?;
        Ok(Self { abi, directory, text, scratch })
    }

    fn ours(&self) -> Command {
        let mut cc = Command::new("cc");
        cc.arg("-I").arg(&self.directory);
        cc
    }

    fn mpichs(&self) -> Result<Command> {
        let mut cc = Command::new("cc");
        cc.arg("-I").arg(Package::Mpich.prefix()?.join("include"));
        cc.args((self.abi == Abi::Standard).then_some("-DMPI_ABI"));
        Ok(cc)
    }

    /// Writes a source file that includes `mpi.h` before `text`.
    fn source(&self, text: &str) -> Result<PathBuf> {
        let path = self.scratch.join("source.c");
        fs::write(&path, format!("#include <mpi.h>\n{text}"))?;
        Ok(path)
    }

    /// The lines that declare functions, their types, and variables.
    fn declarations(&self) -> impl Iterator<Item = &str> {
        self.text
            .lines()
            .filter(|line| line.ends_with(");") || line.starts_with("extern "))
            .filter(|line| line.ends_with(';'))
    }
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn constants_and_layouts_equal_mpichs(header: &Header) -> Result<()> {
    // The constants that are the address of something have no value to compare.
    let numbers = header.text.lines().filter(|line| !line.contains("MPIR_Dup_fn"));
    let names = numbers.filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["#define", name, _] | [name, "=", _] => name.starts_with("MPI").then_some(name),
        _ => None,
    });
    let shows: String = names.map(|name| format!("SHOW({name})\n")).collect();
    let source = header.source(&format!(
        "#include <stddef.h>
         #include <stdio.h>
         #define SHOW(x) printf(\"%s = %lld, of %zu bytes\\n\", #x, (long long)(x), sizeof(x));
         #define SIZE(type) printf(\"%s: %zu, %zu\\n\", #type, sizeof(type), _Alignof(type));
         int main(void) {{ {shows} {LAYOUTS} }}"
    ))?;
    let run = |mut cc: Command, program: &Path| {
        output_of(cc.arg(&source).arg("-o").arg(program))?;
        output_of(&mut Command::new(program))
    };
    let theirs = run(header.mpichs()?, &header.scratch.join("theirs"))?;
    let ours = run(header.ours(), &header.scratch.join("ours"))?;
    ensure!(ours.lines().count() > 350, "too few constants were found");
    for (ours, theirs) in ours.lines().zip(theirs.lines()) {
        ensure!(ours == theirs, "we have `{ours}`, but MPICH has `{theirs}`");
    }
    Ok(())
}

/// C accepts a repeated declaration only with the same type, so ours are compiled after MPICH's.
fn declarations_fit_mpichs(header: &Header) -> Result<()> {
    let declarations: Vec<_> = header.declarations().collect();
    ensure!(declarations.len() > 1300, "too few declarations were found");
    let source = header.source(&format!("#include <stddef.h>\n{}", declarations.join("\n")))?;
    // The flag keeps MPICH from turning its handle conversions into macros.
    let flags = ["-fsyntax-only", "-std=c11", "-DMPICHCONF_H_INCLUDED"];
    output_of(header.mpichs()?.args(flags).arg(source)).map(drop)
}

fn no_name_of_mpichs_is_missing(header: &Header) -> Result<()> {
    let theirs = output_of(header.mpichs()?.args(["-E", "-P", "-dD"]).arg(header.source("")?))?;
    let ours: BTreeSet<_> = words(&header.text).collect();
    // MPICH numbers each function for its own tools, as MPI_SEND_T and so on.
    let numbered: BTreeSet<_> = ours.iter().map(|name| name.to_uppercase() + "_T").collect();
    let missing: BTreeSet<_> = words(&theirs)
        .filter(|name| name.starts_with("MPI_") && !ours.contains(name))
        .filter(|name| !numbered.contains(*name) && !name.starts_with("MPI_ABI_"))
        .filter(|name| !MPICH_ONLY.contains(name))
        .collect();
    ensure!(missing.is_empty(), "our header lacks {missing:?}");
    Ok(())
}

/// Also checks that each MPI_ function is at the address of its PMPI_ twin.
fn every_declared_symbol_is_exported(header: &Header) -> Result<()> {
    let mut checks = String::new();
    for line in header.declarations().filter(|line| !line.starts_with("typedef")) {
        if let Some(name) = words(line).find(|word| word.starts_with("PMPI")) {
            checks += &format!("SAME({}, {name})\n", &name[1..]);
        } else if line.starts_with("extern") {
            let name = words(line).last().context("a declaration has a name")?;
            checks += &format!("if (!{name}) return puts(\"{name} is null\"), 1;\n");
        }
    }
    ensure!(checks.lines().count() > 650, "too few functions were found");
    let source = header.source(&format!(
        "#include <stdio.h>
         static void *volatile a, *volatile b;
         #define SAME(x, y) a = (void *)x; b = (void *)y; if (a != b) return fputs(#x, stderr), 1;
         int main(void) {{ {checks} }}"
    ))?;
    let program = header.scratch.join("program");
    let mut cc = Command::new(prefix()?.join("bin").join(header.abi.wrapper()));
    output_of(cc.args(["-fPIE", "-pie"]).arg(source).arg("-o").arg(&program))?;
    output_of(Command::new(program).env("LD_BIND_NOW", "1")).map(drop)
}

fn header_is_clean_c_and_cpp(header: &Header) -> Result<()> {
    let source = header.source(
        "int f(MPI_Request *r, int *key) {
             MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, NULL);
             MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, key, NULL);
             return MPI_Waitall(2, r, MPI_STATUSES_IGNORE);
         }\n",
    )?;
    for language in [["-xc", "-std=c89"], ["-xc", "-std=c17"], ["-xc++", "-std=c++11"]] {
        let flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wno-long-long", "-c"];
        let mut cc = header.ours();
        cc.args(language).args(flags).arg(&source).arg("-o").arg(header.scratch.join("source.o"));
        output_of(&mut cc)?;
    }
    Ok(())
}
