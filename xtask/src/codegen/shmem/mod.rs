//! Makes OpenSHMEM's headers, shim and entry points from the table in `xtask/api/shmem`.

mod entries;
mod generic;
mod header;
mod table;

use std::path::Path;

use anyhow::Result;

use table::Table;

/// Every file: its path under the generated directory, and its text.
pub fn outputs(api: &Path) -> Result<Vec<(String, String)>> {
    let table = Table::load(&api.join("shmem"))?;
    let (entries, shim) = entries::render(&table)?;
    let mut files = vec![
        ("include/shmem.h".to_owned(), header::shmem(&table)),
        ("include/shmem_generic.h".to_owned(), generic::render(&table)),
        ("include/pshmem.h".to_owned(), header::pshmem(&table)),
        ("include/shmemx.h".to_owned(), header::shmemx()),
        ("shim_shmem.S".to_owned(), shim),
        ("shmem/constants.rs".to_owned(), entries::constants(&table)),
        ("shmem/entries.rs".to_owned(), entries),
    ];
    for name in ["shmem.h", "pshmem.h", "shmemx.h"] {
        files.push((format!("include/mpp/{name}"), header::in_mpp(name)));
    }
    Ok(files)
}
