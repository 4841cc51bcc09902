//! Writes the Rust side: the constants, and for each implemented function an entry point that checks
//! and converts its arguments. The macros and types that these use are in `ompi/capi/src`.

use anyhow::{Result, bail};

use super::NOTICE;
use super::calls::{Call, Calls, Needs};
use super::kinds::Family;
use super::table::{Abi, Argument, Chapter, Direction, Function, Parameter, Shape, Table, Value};

/// The functions that `ompi/capi/src/shortcut.rs` has a shortcut for.
const SHORTCUTS: [&str; 10] = [
    "MPI_Send",
    "MPI_Isend",
    "MPI_Recv",
    "MPI_Irecv",
    "MPI_Put",
    "MPI_Get",
    "MPI_Accumulate",
    "MPI_Fetch_and_op",
    "MPI_Win_flush",
    "MPI_Win_flush_local",
];

pub fn constants(table: &Table) -> String {
    let mut text = format!("// {NOTICE}\n\n");
    let mut classes = String::new();
    for constant in &table.constants {
        let name = &constant.name;
        let number = |abi| match constant.value(abi) {
            Value::Number(number) => (*number as i32).to_string(),
            _ => "Constant::NONE".to_owned(),
        };
        let (mpich, standard) = (number(Abi::Mpich), number(Abi::Standard));
        text += &format!("pub const {name}: Constant = Constant({mpich}, {standard});\n");
        if name.contains("_ERR_") && name != "MPI_ERR_LASTCODE" {
            classes += &format!("    ({name}, \"{name}\"),\n");
        }
    }
    format!("{text}\npub const ERROR_CLASSES: &[(Constant, &str)] = &[\n{classes}];\n")
}

pub fn index(table: &Table, calls: &Calls) -> String {
    let chapters = table.all_chapters().filter(|chapter| calls.serve_any(chapter));
    let lines: String = chapters.map(|c| format!("include!(\"{}.rs\");\n", c.name)).collect();
    format!("// {NOTICE}\n\n{lines}")
}

/// The Rust signature that each missing function would have.
pub fn missing(table: &Table, calls: &Calls) -> String {
    let mut text = format!("{NOTICE}\nThe functions that ompi/capi/src/calls lacks.\n\n");
    let mut listed = std::collections::HashSet::new();
    let has_own = |f: &&Function| f.name.to_lowercase().ends_with(&f.served_by);
    for function in table.functions(Abi::Mpich).filter(has_own) {
        if !calls.serve(function) && listed.insert(&function.served_by) {
            let declare = |argument: &Argument| match argument {
                Argument::Parameter(p) => format!(", {p}: {}", rust_type(function.parameter(p))),
                Argument::Constant(path) | Argument::Wrapped(path, _) => format!(", /* {path} */"),
            };
            let arguments: String = function.arguments.iter().map(declare).collect();
            let name = &function.served_by;
            text += &format!("pub fn {name}(mpi: &mut Mpi{arguments}) -> Result<()>\n");
        }
    }
    text
}

pub fn chapter(chapter: &Chapter, calls: &Calls) -> Result<String> {
    let mut text = format!("// {NOTICE}\n");
    for function in &chapter.functions {
        match calls.candidates(function) {
            [] => {}
            [call] => text += &entry(function, call),
            [one, other, ..] => bail!("{} and {} serve one function", one.path, other.path),
        }
    }
    Ok(text)
}

fn entry(function: &Function, call: &Call) -> String {
    let parameter = |p: &Parameter| format!("{}: {}", p.name, raw_type(p, function.wide));
    let parameters = function.parameters.iter().map(parameter).collect::<Vec<_>>().join(", ");
    let head = format!("\"{}\" ({parameters})", function.name);
    let path = format!("calls::{}", call.path);

    if let Some(kind) = &function.returns {
        let names: Vec<_> = function.parameters.iter().map(|p| p.name.as_str()).collect();
        let returns = if kind.is_handle() { "usize" } else { kind.raw_type(false) };
        return format!("\nentry!({head} -> {returns}, {path}({}));\n", names.join(", "));
    }

    let shortcut = format!("after {} |abi, mpi|", function.served_by);
    let (style, context) = match call.needs {
        Needs::Engine if SHORTCUTS.contains(&function.name.as_str()) => (&*shortcut, Some("mpi")),
        Needs::Engine if call.hot && !function.wide => ("hot |abi, mpi|", Some("mpi")),
        Needs::Engine => ("entered |abi, mpi|", Some("mpi")),
        Needs::Abi => ("anytime |abi|", Some("abi")),
        Needs::Nothing => ("anytime |abi|", None),
    };
    let comm = function.comm_position().map_or("0", |at| &function.parameters[at].name);
    let converted = |name: &str| conversion(function, function.parameter(name));
    let arguments = function.arguments.iter().map(|argument| match argument {
        Argument::Parameter(name) => converted(name),
        Argument::Constant(path) => path.clone(),
        Argument::Wrapped(variant, name) => format!("{variant}({})", converted(name)),
    });
    let mut arguments: Vec<_> =
        arguments.chain(call.asks_width.then(|| function.wide.to_string())).collect();
    let own = function.arguments.iter().filter(|it| matches!(it, Argument::Parameter(_))).count();
    let call = |arguments: &[String]| {
        let all: Vec<_> = context.into_iter().chain(arguments.iter().map(String::as_str)).collect();
        format!("{path}({})", all.join(", "))
    };
    let body = match function.result.as_deref() {
        None if function.unread => {
            format!("{{ let _ = ({},); {} }}", arguments[..own].join(", "), call(&arguments[own..]))
        }
        None => call(&arguments),
        Some("_") => format!("{}.map(drop)", call(&arguments)),
        // The output is checked before the call, so that a bad one is refused before anything has
        // started. A form's output is checked first, and any other after the function's parameters.
        Some(name) if function.forms.is_some() => {
            let (out, call) = (converted(name), call(&arguments));
            format!("{{ let out = {out}; {call}.map(|it| out.set(it)) }}")
        }
        Some(name) => {
            arguments.insert(own, converted(name));
            let passed = (0..arguments.len()).filter(|&at| at != own).map(|at| format!("all.{at}"));
            let (all, call) = (arguments.join(", "), call(&passed.collect::<Vec<_>>()));
            format!("{{ let all = ({all},); {call}.map(|it| all.{own}.set(it)) }}")
        }
    };
    let body = constructing(function, body);
    format!("\nentry!({head} on {comm}, {style}\n    {body});\n")
}

/// Wraps the call of a function that gives out a handle in what must happen if it fails. Requests and
/// messages are left out, since the message path makes them.
fn constructing(function: &Function, call: String) -> String {
    let is_made = |p: &&Parameter| {
        let is_object = p.kind.is_handle() && !matches!(&*p.kind.name, "request" | "message");
        is_object && p.direction == Direction::Out && p.shape == Shape::One
    };
    let Some(made) = function.parameters.iter().find(is_made) else { return call };
    let handler =
        function.parameters.iter().find(|p| p.kind.name == "errhandler" && !p.is_written());
    let handler = handler.map_or("None".to_owned(), |p| format!("Some({})", p.name));
    let handle = conversion(function, made);
    format!("raise::constructing(abi, {}, {handler}, || {call})", handle.trim_end_matches('?'))
}

fn raw_type(parameter: &Parameter, wide: bool) -> &'static str {
    match parameter.kind.family {
        Family::Value | Family::Size(_) if !parameter.is_array() && !parameter.is_written() => {
            parameter.kind.raw_type(wide)
        }
        Family::Address | Family::Callback => "usize",
        _ => "*mut u8",
    }
}

/// Whether an array reaches the hand-written function as a slice of converted values.
fn is_slice(parameter: &Parameter) -> bool {
    !parameter.is_written() && parameter.kind.name != "request"
}

fn rust_type(parameter: &Parameter) -> String {
    let one = parameter.kind.rust;
    match (parameter.kind.family, &parameter.shape) {
        (Family::Status, Shape::Array(_)) => "Statuses".to_owned(),
        (Family::Status, _) if is_optional_status(parameter) => "StatusOut".to_owned(),
        (Family::String, _) if parameter.is_written() => "Text".to_owned(),
        (Family::String, Shape::Nullable) => "RootString".to_owned(),
        (Family::Status | Family::Memory | Family::Address, _) => one.to_owned(),
        (_, Shape::Array(None)) => format!("Unsized<{one}>"),
        (_, Shape::Array(_)) if is_slice(parameter) => format!("&[{one}]"),
        (_, Shape::Array(_)) => format!("Array<{one}>"),
        (_, Shape::Nullable) if parameter.is_written() => format!("Option<Out<{one}>>"),
        (_, Shape::Nullable) => format!("Option<{one}>"),
        _ if parameter.is_written() => format!("Out<{one}>"),
        _ => one.to_owned(),
    }
}

fn is_optional_status(parameter: &Parameter) -> bool {
    parameter.direction == Direction::Out && parameter.name == "status"
}

/// The expression that turns a C argument into one of `rust_type`.
fn conversion(function: &Function, parameter: &Parameter) -> String {
    let Parameter { name, kind, shape, .. } = parameter;
    let one = kind.rust;
    let argument = named(name);
    let length = |name: &str| conversion(function, function.parameter(name));
    match (kind.family, shape) {
        (_, Shape::Memory(parts)) => memory(function, parameter, parts),
        (Family::Address, _) if one != "usize" => format!("{one}::new({name})"),
        (Family::Address, _) => name.clone(),
        (Family::Callback, _) => format!("{one}::new(abi, {name})"),
        (Family::String, _) if parameter.is_written() => format!("Text::new({argument})"),
        (Family::String, Shape::Nullable) => format!("RootString::new({argument})"),
        (Family::String, _) => format!("args::string({argument})?"),
        (Family::Status, Shape::Array(Some(count))) => {
            format!("Statuses::new(abi, {argument}, {})?", length(count))
        }
        (Family::Status, _) => format!("{}::new(abi, {argument})?", rust_type(parameter)),
        (_, Shape::Array(None)) => array(function, parameter),
        (_, Shape::Array(Some(count))) => {
            let array = format!("{}.with_len({})?", array(function, parameter), length(count));
            if is_slice(parameter) { format!("&{array}.to_vec()?") } else { array }
        }
        _ if parameter.is_written() => {
            let checked = if matches!(shape, Shape::Nullable) { ".ok()" } else { "?" };
            format!("Out::<{one}>::new(abi, {argument}, {}){checked}", width(function, parameter))
        }
        (_, Shape::Nullable) => format!("args::nullable::<{one}>(abi, {name})"),
        (Family::Size(class), _) => format!("args::size({argument}, ErrorClass::{class})?"),
        _ if one == "i32" => name.clone(),
        _ => format!("args::value::<{one}>(abi, {argument})?"),
    }
}

fn memory(function: &Function, parameter: &Parameter, parts: &[String]) -> String {
    let part = |name: &String| match function.parameter(name) {
        part if part.is_array() => array(function, part),
        _ => named(name),
    };
    let mut parts: Vec<_> = parts.iter().map(part).collect();
    let base = named(&parameter.name);
    let kind = parameter.kind.name.as_str();
    if kind == "blocks" {
        let variant = if parts[2].starts_with("Unsized") { "Each" } else { "Same" };
        parts[2] = format!("BlockTypes::{variant}({})", parts[2]);
    }
    let parts = parts.join(", ");
    match kind {
        "buffer" => format!("Data::new({base}, {parts}).buffer(mpi)?"),
        "bytes" => format!("args::bytes(abi, {base}, {parts})?"),
        _ => format!("{}::new({base}, {parts})", parameter.kind.rust),
    }
}

fn array(function: &Function, parameter: &Parameter) -> String {
    let (one, argument) = (parameter.kind.rust, named(&parameter.name));
    format!("Unsized::<{one}>::new(abi, {argument}, {})", width(function, parameter))
}

/// The argument together with its name, for error messages.
fn named(name: &str) -> String {
    format!("arg!({name})")
}

/// The size in C of one value.
fn width(function: &Function, parameter: &Parameter) -> &'static str {
    match parameter.kind.raw_type(function.wide) {
        _ if parameter.kind.name == "range" => "12",
        _ if parameter.kind.name == "file" => "8",
        "i32" => "4",
        "u32" => "abi.handle_width()",
        _ => "8",
    }
}
