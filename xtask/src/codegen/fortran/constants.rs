//! Writes Fortran's constants, and `mpif.h`.

use super::{HANDLES, Style};
use crate::codegen::NOTICE;
use crate::codegen::table::{Abi, Constant, Table, Value};

/// The constants that C lacks, besides the kinds.
const OWN: [(&str, i32); 4] =
    [("MPI_STATUS_SIZE", 5), ("MPI_SOURCE", 3), ("MPI_TAG", 4), ("MPI_ERROR", 5)];

/// The predefined attribute keys are in this range. In Fortran the MPICH ABI adds 1 to each.
const KEYS: std::ops::Range<i64> = 0x6440_0000..0x6700_0000;

/// Declarations that are valid in fixed and in free form. Only a module has interfaces, and so can
/// take array sections.
pub fn declarations(table: &Table, style: Style, in_module: bool) -> String {
    let mut text = String::new();
    let mut define = |declared: &str, name: &str, value: String| {
        text += &match style {
            Style::Classic => {
                format!("      {declared} {name}\n      parameter ({name} = {value})\n")
            }
            Style::F08 => format!("      {declared}, parameter :: {name} = {value}\n"),
        };
    };
    for (name, value) in OWN {
        define("integer", name, value.to_string());
    }
    for name in ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"] {
        define("logical", name, format!(".{in_module}."));
    }
    for constant in &table.constants {
        let (Some(value), Constant { name, c_type, .. }) = (value(constant), constant) else {
            continue;
        };
        match c_type.as_str() {
            "MPI_Offset" => define("integer(kind=MPI_OFFSET_KIND)", name, value.to_string()),
            handle if style == Style::F08 && HANDLES.contains(&handle) => {
                define(&format!("type({handle})"), name, format!("{handle}({value})"));
            }
            _ => define("integer", name, value.to_string()),
        }
    }
    let statuses = match style {
        Style::Classic => {
            "      integer(kind=4) MPI_STATUS_IGNORE(MPI_STATUS_SIZE)
      integer(kind=4) MPI_STATUSES_IGNORE(MPI_STATUS_SIZE, 1)"
        }
        Style::F08 => "      type(MPI_Status) :: MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE(1)",
    };
    format!("{text}\n{statuses}\n{}", include_str!("../../../api/fragments/addresses.f"))
}

/// A constant's value in Fortran, if Fortran has it as a named constant.
pub fn value(constant: &Constant) -> Option<i32> {
    let Constant { name, c_type, .. } = constant;
    let &Value::Number(number) = constant.value(Abi::Mpich) else { return None };
    let is_number = matches!(&**c_type, "int" | "MPI_Offset") || HANDLES.contains(&&**c_type);
    if !is_number || name.starts_with("MPI_T_") || name.starts_with("MPI_F_") {
        return None;
    }
    Some(match c_type.as_str() {
        // A Fortran string has no terminator.
        "int" if name.starts_with("MPI_MAX_") => number - 1,
        "int" if KEYS.contains(&number) => number + 1,
        _ => number,
    } as i32)
}

pub const KINDS: &str = include_str!("../../../api/fragments/kinds.f");
pub const CALLBACKS: &str = include_str!("../../../api/fragments/callbacks.f");

pub fn include_file(table: &Table) -> String {
    let declarations = declarations(table, Style::Classic, false);
    format!(
        "! Skein MPI: MPI 5.0 for Fortran, in fixed or free form.
! {NOTICE}

{KINDS}{declarations}
{CALLBACKS}
      external MPI_WTIME, PMPI_WTIME, MPI_WTICK, PMPI_WTICK
      real(kind=8) MPI_WTIME, PMPI_WTIME, MPI_WTICK, PMPI_WTICK
      external MPI_AINT_ADD, PMPI_AINT_ADD
      integer(kind=MPI_ADDRESS_KIND) MPI_AINT_ADD, PMPI_AINT_ADD
      external MPI_AINT_DIFF, PMPI_AINT_DIFF
      integer(kind=MPI_ADDRESS_KIND) MPI_AINT_DIFF, PMPI_AINT_DIFF
"
    )
}
