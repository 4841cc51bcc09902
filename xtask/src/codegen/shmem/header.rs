//! Writes OpenSHMEM's headers, except the generic forms.

use super::table::Table;
use crate::codegen::NOTICE;

pub fn guarded(name: &str, purpose: &str, body: &str) -> String {
    let guard = format!("SKEIN_{}_H", name.to_uppercase());
    format!(
        "/* {NOTICE} */\n\n/* {purpose} */\n\n#ifndef {guard}\n#define {guard}\n\n{body}\n#endif\n"
    )
}

pub fn shmem(table: &Table) -> String {
    let mut text = "#include <stddef.h>\n#include <stdint.h>\n\n".to_owned();
    for constant in &table.constants {
        let (name, suffix) = (&constant.name, if constant.is_long { "L" } else { "" });
        text += &format!("#define {name} {}{suffix}\n", constant.value);
        if constant.has_old_name {
            text += &format!("#define _{name} {name}\n");
        }
    }
    text += "\n";
    text += include_str!("../../../api/fragments/shmem.h");
    text += &prototypes(table, "");
    text += "\n#include \"shmem_generic.h\"\n";
    guarded("shmem", "OpenSHMEM 1.5, from Skein MPI.", &text)
}

pub fn pshmem(table: &Table) -> String {
    let text = format!("#include \"shmem.h\"\n{}", prototypes(table, "p"));
    guarded("pshmem", "The profiling names of OpenSHMEM 1.5.", &text)
}

pub fn shmemx() -> String {
    guarded("shmemx", "Skein MPI has no extensions to OpenSHMEM.", "#include \"shmem.h\"\n")
}

/// A header at its deprecated place.
pub fn in_mpp(name: &str) -> String {
    format!("/* {NOTICE} */\n\n#include \"../{name}\"\n")
}

fn prototypes(table: &Table, prefix: &str) -> String {
    let mut text = "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n".to_owned();
    for chapter in table.families.chunk_by(|a, b| a.chapter == b.chapter) {
        text += &format!("\n/* {} */\n", chapter[0].chapter);
        for function in chapter.iter().flat_map(|family| family.functions()) {
            let name = format!("{prefix}{}", function.name());
            text += &format!("SKEIN_SHMEM_API {};\n", function.prototype(&name));
        }
    }
    text + "\n#ifdef __cplusplus\n}\n#endif\n"
}
