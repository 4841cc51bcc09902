//! Writes `docs/coverage.md`.

use super::NOTICE;
use super::calls::Calls;
use super::kinds::capitalised;
use super::table::{Abi, Function, Table};

pub fn render(table: &Table, calls: &Calls) -> String {
    let count = |abi| table.functions(abi).filter(|f| calls.serve(f)).count();
    let (implemented, all) = (count(Abi::Standard), table.functions(Abi::Standard).count());
    let others = count(Abi::Mpich) - implemented;
    let mut text = format!(
        "<!-- {NOTICE} -->
# Coverage of the C interface

{implemented} of the standard ABI's {all} functions are implemented, counting the large-count (`_c`) forms and the checkpoint calls.
The MPICH ABI has those and {others} more, which a dagger (†) marks. A refused function is exported so that programs
load, and raises `MPI_ERR_UNSUPPORTED_OPERATION`.
"
    );
    for chapter in &table.chapters {
        text += &format!("\n## {}\n", capitalised(&chapter.name.replace('_', " ")));
        let (present, missing) = chapter.functions.iter().partition(|f| calls.serve(f));
        text += &list("Implemented", present);
        text += &list("Refused", missing);
    }
    text
}

fn list(title: &str, functions: Vec<&Function>) -> String {
    if functions.is_empty() {
        return String::new();
    }
    let name = |f: &&Function| format!("`{}`{}", f.name, if f.mpich_only { "†" } else { "" });
    let lines = functions.chunks(4).map(|row| row.iter().map(name).collect::<Vec<_>>().join(", "));
    format!("\n**{title}:**\n{}\n", lines.collect::<Vec<_>>().join(",\n"))
}
