//! Writes the Rust entry points, and the shim that leads each public name to one of them.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::table::{Function, Table};
use crate::codegen::NOTICE;

pub fn constants(table: &Table) -> String {
    let mut text = format!("// {NOTICE}\n\n");
    for constant in &table.constants {
        let rust = if constant.is_long { "i64" } else { "i32" };
        text += &format!("pub const {}: {rust} = {};\n", constant.name, constant.value);
    }
    text
}

/// The entry points and the shim. Functions whose entry points would be alike share one.
pub fn render(table: &Table) -> Result<(String, String)> {
    let mut entries = format!("// {NOTICE}\n\n");
    let mut shim =
        format!("/* {NOTICE} */\n\n{}\n", include_str!("../../../api/fragments/shim_shmem.S"));
    let mut symbols = HashMap::new();
    for function in table.functions() {
        let element = element(&function)?;
        if element == "LongDouble" && by_value(&function) {
            // A function that passes a `long double` by value is written by hand, in
            // `long_double.c`.
            continue;
        }
        let symbol = symbols.entry(entry(&function, element)?).or_insert_with_key(|entry| {
            let symbol = symbol(&function, element);
            entries += &format!("entry!(\"{symbol}\" {entry});\n");
            symbol
        });
        let is_float = matches!(element, "f32" | "f64");
        let floats = function.parameters().iter().filter(|p| is_float && p.c == "T").count();
        shim += &format!("FORWARD({}, {symbol}, {floats})\n", function.name());
    }
    Ok((entries, shim))
}

fn symbol(function: &Function, element: &str) -> String {
    let untyped = Function { of: None, ..*function }.name();
    let group = if function.family.chapter.starts_with("Deprecated") { "old_" } else { "" };
    format!("skein_{group}{untyped}_{element}").trim_end_matches('_').to_lowercase()
}

fn by_value(function: &Function) -> bool {
    function.family.returns() == "T" || function.parameters().iter().any(|p| p.c == "T")
}

/// The Rust type for `T`: the unsigned one of its size, unless the meaning of the call or the way
/// in which C passes a value depends on more.
fn element<'a>(function: &Function<'a>) -> Result<&'a str> {
    let Some(of) = function.of else { return Ok("") };
    Ok(match &*of.rust {
        exact if function.family.exact => exact,
        "i32" | "u32" => "u32",
        "i64" | "u64" => "u64",
        exact if by_value(function) => exact,
        "c_char" | "i8" | "u8" => "u8",
        "i16" | "u16" => "u16",
        "f32" => "u32",
        "f64" => "u64",
        "LongDouble" | "u128" => "u128",
        other => bail!("{} cannot take {other} for plain bytes", function.name()),
    })
}

fn rust_type(c: &str, element: &str) -> Result<String> {
    if let Some(target) = c.strip_suffix(" *") {
        let (access, target) =
            target.strip_prefix("const ").map_or(("mut", target), |t| ("const", t));
        let target = if target == "void" { "u8".into() } else { rust_type(target, element)? };
        return Ok(format!("*{access} {target}"));
    }
    Ok(match c {
        "T" => element,
        "char" => "c_char",
        "int" => "i32",
        "long" => "i64",
        "uint64_t" => "u64",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "shmem_ctx_t" | "shmem_team_t" => "Handle",
        "shmem_team_config_t" => "TeamConfig",
        _ => bail!("no Rust type for `{c}`"),
    }
    .into())
}

/// The arguments of `entry!` after the symbol.
fn entry(function: &Function, element: &str) -> Result<String> {
    let family = function.family;
    let mut parameters = Vec::new();
    for p in function.parameters() {
        parameters.push(format!("{}: {}", p.name.to_lowercase(), rust_type(&p.c, element)?));
    }
    let returns = match family.returns() {
        "void" | "noreturn" => String::new(),
        c => format!(" -> {}", rust_type(c, element)?),
    };

    let (path, arguments) = family.call.split_once('(').unwrap_or((&family.call, "..)"));
    let all: Vec<_> = family.parameters().iter().map(|p| p.name.to_lowercase()).collect();
    let arguments = arguments.replace("..", &all.join(", "));
    let (mode, first) = match function.with_ctx {
        _ if family.anytime => ("anytime", ""),
        true => ("running |shmem|", "shmem.view(ctx)?, "),
        // The deprecated atomic operations have no form with a context, but take the same route.
        false if family.has_ctx || path.starts_with("atomics") => {
            ("running |shmem|", "shmem.view(CTX_DEFAULT)?, ")
        }
        false => ("running |shmem|", "shmem, "),
    };
    let call = format!("{path}({first}{arguments}").replace(", )", ")");
    Ok(format!("({}){returns}, {mode} {call}", parameters.join(", ")))
}
