//! Writes what a program built on the modules of MPICH 4 or 5 imports from the modules themselves:
//! operators, MPI_Sizeof, named handles and the tables of derived types. The macros are in
//! `ompi/capi/src/fortran/mpich.h`.

use super::{HANDLES, constants};
use crate::codegen::NOTICE;
use crate::codegen::kinds::capitalised;
use crate::codegen::table::Table;

/// MPI_Sizeof in `mpi_f08`: the end of each name, and the bytes.
const F08_SIZES: [(&str, u32); 12] = [
    ("character", 1),
    ("logical", 4),
    ("xint8", 1),
    ("xint16", 2),
    ("xint32", 4),
    ("xint64", 8),
    ("xreal32", 4),
    ("xreal64", 8),
    ("xreal128", 16),
    ("xcomplex32", 8),
    ("xcomplex64", 16),
    ("xcomplex128", 32),
];

/// MPI_Sizeof in the module `mpi`, with the names of both versions. Each has a twin for arrays that
/// ends in `v`.
const CLASSIC_SIZES: [(&[&str], u32); 5] = [
    (&["ch", "ch1", "i1"], 1),
    (&["i2"], 2),
    (&["i", "i4", "l", "l4", "r", "r4"], 4),
    (&["i8", "d", "r8", "cx", "cx8"], 8),
    (&["cx16"], 16),
];

pub fn render(table: &Table) -> String {
    let mut lines = vec![format!("/* {NOTICE} */\n\n#include \"../../src/fortran/mpich.h\"\n")];
    for handle in HANDLES.map(str::to_lowercase) {
        lines.extend(derived_type(&handle, 4));
        for (relation, operator) in [("eq", "=="), ("neq", "!=")] {
            let names = [
                format!("mpi_constants_MOD_{}{relation}", handle.trim_start_matches("mpi_")),
                format!("mpi_f08_types_MOD_{handle}_{relation}"),
                format!("mpi_f08_types_MOD_{handle}_f08_{relation}_f"),
                format!("mpi_f08_types_MOD_{handle}_f_{relation}_f08"),
            ];
            lines.extend(names.map(|name| format!("COMPARISON(__{name}, {operator})")));
        }
        if handle != "mpi_file" {
            lines.extend(["c2f", "f2c"].map(|way| format!("CONVERT_HANDLE({handle}_{way})")));
        }
    }
    lines.extend(derived_type("mpi_status", 20));
    let glue = "mpi_c_interface_types";
    lines.push(table_of(glue, glue, "c_status", 20));
    lines.extend(["c_ptr", "c_funptr"].map(|name| table_of(glue, "__iso_c_binding", name, 8)));
    for way in ["c2f08", "f082c", "f2f08", "f082f"] {
        lines.extend(["mpi", "pmpi"].map(|mpi| format!("CONVERT_STATUS({mpi}_status_{way})")));
    }
    lines.extend(
        ["c_assign_f08", "f08_assign_c"].map(|it| format!("ASSIGN_STATUS(mpi_status_{it})")),
    );
    for (name, bytes) in F08_SIZES {
        lines.push(format!("SIZEOF(__mpi_f08_types_MOD_mpi_sizeof_{name}, {bytes})"));
    }
    for (names, bytes) in CLASSIC_SIZES {
        for name in names.iter().flat_map(|name| [name.to_string(), format!("{name}v")]) {
            lines.push(format!("SIZEOF(__mpi_sizeofs_MOD_mpi_sizeof_{name}, {bytes})"));
        }
    }
    for constant in table.constants.iter().filter(|it| HANDLES.contains(&&*it.c_type)) {
        let name = constant.name.to_lowercase();
        lines.extend(constants::value(constant).map(|value| format!("HANDLE({name}, {value})")));
    }
    lines.join("\n") + "\n"
}

/// `mpi` and `mpi_f08` each have a module that defines the type.
fn derived_type(name: &str, bytes: u32) -> [String; 2] {
    ["mpi_constants", "mpi_f08_types"].map(|module| table_of(module, module, name, bytes))
}

/// The table that `module` has for a type of the module `origin`.
fn table_of(module: &str, origin: &str, name: &str, bytes: u32) -> String {
    let full_name = format!("{origin}_{}", capitalised(name));
    // gfortran identifies a type by the last eight digits of its name's sdbm hash.
    let hash =
        full_name.bytes().fold(0u32, |hash, it| hash.wrapping_mul(65599).wrapping_add(it.into()));
    format!("DERIVED_TYPE({module}, {full_name}, {bytes}, {})", hash % 100_000_000)
}
