//! Writes the Fortran interfaces: `mpif.h`, the modules, and the C entry points behind all three.

mod body;
mod constants;
mod entries;
mod modules;
mod mpich;
mod routine;

use anyhow::Result;

use super::table::Table;
use routine::Routine;

/// Every file: its path under `generated/`, and its text.
pub fn outputs(table: &Table) -> Result<Vec<(String, String)>> {
    let routines = Routine::all(table)?;
    let files = [
        ("include/mpif.h", constants::include_file(table)),
        ("fortran/entries.c", entries::render(&routines)),
        ("fortran/mpich.c", mpich::render(table)),
        ("fortran/skein_mpi_types.f90", modules::types()),
        ("fortran/mpi.f90", modules::render(table, &routines, Style::Classic)),
        ("fortran/mpi_f08.f90", modules::render(table, &routines, Style::F08)),
    ];
    Ok(files.map(|(name, text)| (name.to_owned(), text)).into())
}

/// How handles and statuses are declared.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// As integers: `mpif.h` and `use mpi`.
    Classic,
    /// As derived types.
    F08,
}

/// How a routine gets its buffers.
#[derive(Clone, Copy, PartialEq)]
enum Passing {
    /// The compiler copies a section to a temporary, and back when the call returns.
    Address,
    /// As gfortran's own descriptors, which only MPICH's `mpi_f08` uses. It still copies components of an
    /// array, such as `a(:)%x`.
    Gfortran,
    /// As the descriptors of a BIND(C) routine. Nothing is copied.
    Cfi,
}

/// The derived types that hold a handle.
const HANDLES: [&str; 11] = [
    "MPI_Comm",
    "MPI_Datatype",
    "MPI_Errhandler",
    "MPI_File",
    "MPI_Group",
    "MPI_Info",
    "MPI_Message",
    "MPI_Op",
    "MPI_Request",
    "MPI_Session",
    "MPI_Win",
];

/// The types that MPI_SIZEOF takes: a name, a declaration and the size in bytes.
fn sized_types() -> impl Iterator<Item = (String, String, u32)> {
    let families: [(&str, &[u32], u32); 5] = [
        ("character", &[1], 1),
        ("logical", &[1, 2, 4, 8], 1),
        ("integer", &[1, 2, 4, 8, 16], 1),
        ("real", &[4, 8, 16], 1),
        ("complex", &[4, 8, 16], 2),
    ];
    families.into_iter().flat_map(|(family, kinds, parts)| {
        kinds.iter().map(move |kind| {
            (format!("skein_sizeof_{family}{kind}"), format!("{family}(kind={kind})"), kind * parts)
        })
    })
}

/// The function behind `==` or `/=` for a type of handle.
fn comparison(handle: &str, relation: &str) -> String {
    format!("skein_{}_{relation}", handle.to_lowercase())
}
