//! Writes `mpi.h` for one ABI.

use super::NOTICE;
use super::kinds::Family;
use super::table::{Abi, Constant, Direction, Function, Parameter, Table, Value};

/// Constants of these types are members of an enumeration; all others are macros.
const ENUMERATIONS: [&str; 2] = ["MPI_T_cb_safety", "MPI_T_source_order"];

pub fn render(table: &Table, abi: Abi) -> String {
    let (title, types) = match abi {
        Abi::Mpich => ("the MPICH ABI", include_str!("../../api/fragments/mpich.h")),
        Abi::Standard => ("the standard ABI", include_str!("../../api/fragments/standard.h")),
    };
    let callbacks = include_str!("../../api/fragments/callbacks.h");
    let enumerations = ENUMERATIONS.map(|name| enumeration(table, abi, name)).concat();
    let constants: String = table.constants.iter().filter_map(|c| definition(c, abi)).collect();
    let prototypes = |prefix| table.functions(abi).map(|f| prototype(f, prefix)).collect();
    let (public, profiling): (String, String) = (prototypes(""), prototypes("P"));
    format!(
        "/* Skein MPI: MPI 5.0 for C and C++, with {title}.\n * {NOTICE} */

#ifndef MPI_INCLUDED
#define MPI_INCLUDED

#include <stddef.h>
#include <stdint.h>

#define SKEIN_MPI 1

#ifdef __cplusplus
extern \"C\" {{
#endif

{types}
{enumerations}{callbacks}
{constants}
{public}
{profiling}
#ifdef __cplusplus
}}
#endif

#endif
"
    )
}

fn enumeration(table: &Table, abi: Abi, name: &str) -> String {
    let members = table.constants.iter().filter(|constant| constant.c_type == name);
    let members: Vec<_> = members
        .filter_map(|constant| match constant.value(abi) {
            Value::Number(number) => Some(format!("    {} = {number}", constant.name)),
            _ => None,
        })
        .collect();
    format!("typedef enum {name} {{\n{}\n}} {name};\n\n", members.join(",\n"))
}

fn definition(constant: &Constant, abi: Abi) -> Option<String> {
    let Constant { name, c_type, .. } = constant;
    let value = match constant.value(abi) {
        _ if ENUMERATIONS.contains(&c_type.as_str()) => return None,
        Value::Absent => return None,
        Value::Variable => return Some(format!("extern {c_type} const {name};\n")),
        // Casting through `void (*)(void)` keeps compilers from warning about a cast between
        // function types.
        Value::Function(function) => format!("(({c_type})(void (*)(void)){function})"),
        Value::Number(number @ 0..) if c_type == "int" => number.to_string(),
        Value::Number(number) if c_type == "int" => format!("({number})"),
        Value::Number(number @ 10..) => format!("(({c_type}){number:#x})"),
        Value::Number(number) => format!("(({c_type}){number})"),
    };
    Some(format!("#define {name} {value}\n"))
}

fn prototype(function: &Function, prefix: &str) -> String {
    let mut parameters: Vec<_> =
        function.parameters.iter().map(|p| declaration(p, function.wide)).collect();
    if function.variadic {
        parameters.push("...".to_owned());
    }
    let parameters = if parameters.is_empty() { "void".to_owned() } else { parameters.join(", ") };
    let returns = function.returns.as_ref().map_or("int", |kind| kind.c_type(false));
    format!("{returns} {prefix}{}({parameters});\n", function.name)
}

fn declaration(parameter: &Parameter, wide: bool) -> String {
    let Parameter { name, kind, .. } = parameter;
    let c_type = kind.c_type(wide);
    let constant = if parameter.direction == Direction::In { "const " } else { "" };
    match kind.family {
        _ if kind.name == "range" => format!("{c_type} {name}[][3]"),
        // Compilers warn when a constant such as MPI_STATUSES_IGNORE is passed for an array.
        _ if kind.name == "weight" => format!("{constant}{c_type} *{name}"),
        Family::Value | Family::Size(_) if parameter.is_array() => {
            format!("{constant}{c_type} {name}[]")
        }
        Family::Value | Family::Size(_) if !parameter.is_written() => format!("{c_type} {name}"),
        Family::Address if c_type.ends_with('*') => format!("{c_type}{name}"),
        Family::Callback => format!("{c_type} *{name}"),
        _ => format!("{constant}{c_type} *{name}"),
    }
}
