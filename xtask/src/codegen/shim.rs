//! Writes the assembly source of one ABI's shim: its public library, in which each function is a
//! jump into the core library.

use super::NOTICE;
use super::calls::Calls;
use super::table::{Abi, Table, Value};

/// What the MPICH ABI exports besides its functions and the variables among the constants.
const MPICH_EXTRAS: &str = "\
FUNCTION(MPIR_Dup_fn, skein_copy_attribute)
VARIABLE(MPI_F_STATUS_IGNORE)
VARIABLE(MPI_F_STATUSES_IGNORE)
VARIABLE(MPI_F08_STATUS_IGNORE)
VARIABLE(MPI_F08_STATUSES_IGNORE)
";

pub fn render(table: &Table, calls: &Calls, abi: Abi) -> String {
    let macros = include_str!("../../api/fragments/shim.S");
    let mut text =
        format!("/* {NOTICE} */\n\n{macros}\n#define REFUSE {}refuse\n\n", abi.core_prefix());
    if abi == Abi::Mpich {
        text += MPICH_EXTRAS;
    }
    for constant in table.constants.iter().filter(|c| *c.value(abi) == Value::Variable) {
        text += &match constant.value(Abi::Standard) {
            Value::Number(value) => format!("HOLDING({}, {value})\n", constant.name),
            _ => format!("VARIABLE({})\n", constant.name),
        };
    }
    for function in table.exported(abi) {
        text += &if calls.serve(function) {
            format!("FORWARD({}, {})\n", function.name, function.core_symbol(abi))
        } else {
            let position = function.comm_position().map_or(-1, |position| position as isize);
            format!("MISSING({}, {position})\n", function.name)
        };
    }
    text
}
