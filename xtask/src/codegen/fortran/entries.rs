//! Writes the C functions that Fortran calls. Each converts its arguments and calls the MPICH ABI's
//! function. The macros and helpers that they use are in `ompi/capi/src/fortran`.

use super::body::{BY_HAND, Body, Buffers, descriptor_kind, sentinel_context};
use super::routine::{Role, Routine};
use super::{HANDLES, Passing, Style, comparison, sized_types};
use crate::codegen::NOTICE;
use crate::codegen::table::Parameter;

/// The names that MPICH 4.0's `mpi_f08` has for calls that the standard named otherwise later.
const EARLIER_NAMES: (&str, &str) = ("mpi_remove_error_", "mpi_delete_error_");

pub fn render(routines: &[Routine]) -> String {
    let mut text = format!("/* {NOTICE} */\n\n#include \"../../src/fortran/fortran.h\"\n\n");
    for handle in HANDLES {
        text += &format!("COMPARISON({}_, ==)\n", comparison(handle, "eq"));
        text += &format!("COMPARISON({}_, !=)\n", comparison(handle, "ne"));
    }
    for (name, _, bytes) in sized_types() {
        text += &format!("SIZEOF({name}_, {bytes})\n");
    }
    for routine in routines {
        text += &entries(routine);
    }
    text
}

/// One function serves both styles, unless they differ in more than declarations.
fn entries(routine: &Routine) -> String {
    let (lower, upper) = (routine.name().to_lowercase(), routine.name().to_uppercase());
    let (classic, f08) = (format!("p{lower}_"), format!("p{lower}_f08_"));
    let mut text = String::new();
    if routine.is_in(Style::Classic) {
        text += &entry(routine, &classic, Style::Classic, Passing::Address);
        text += &format!("SPELLINGS({classic}, {lower}, {upper})\n");
        if routine.has(Role::Memory) {
            text += &format!("ALIAS({classic}, p{lower}_cptr_)\n");
            text += &format!("SPELLINGS({classic}, {lower}_cptr, {upper}_CPTR)\n");
        }
    }
    if routine.is_in(Style::F08) {
        let is_shared = routine.is_in(Style::Classic) && !routine.has(Role::Detached);
        let symbol = if is_shared { &classic } else { &f08 };
        if !is_shared {
            text += &entry(routine, symbol, Style::F08, Passing::Address);
        }
        text += &aliases(symbol, f08_names(routine, "f08"));
        if routine.has(Role::Choice) {
            let symbol = format!("p{lower}_f08ts_");
            text += &entry(routine, &symbol, Style::F08, Passing::Gfortran);
            text += &aliases(&symbol, f08_names(routine, "f08ts"));
        }
    }
    if routine.keeps_buffers() {
        let styles = [Style::F08, Style::Classic].into_iter().filter(|&it| routine.is_in(it));
        let names = styles.map(|style| routine.descriptor_name(style));
        let names: Vec<_> = names.flat_map(|name| [format!("P{name}"), name]).collect();
        text += &entry(routine, &names[0], Style::F08, Passing::Cfi);
        text += &aliases(&names[0].clone(), names);
    }
    text
}

/// The symbols of a specific procedure of `mpi_f08`, in our module and in those of MPICH 4 and 5.
fn f08_names(routine: &Routine, suffix: &str) -> Vec<String> {
    let name = format!("{}_{suffix}_", routine.name().to_lowercase());
    let mut names = vec![name.clone()];
    if routine.name() != routine.stem() {
        names.push(format!("{}_{suffix}_large_", routine.stem().to_lowercase()));
    }
    if name.starts_with(EARLIER_NAMES.0) {
        names.push(name.replace(EARLIER_NAMES.0, EARLIER_NAMES.1));
    }
    let twins = names.iter().filter_map(|name| Some(format!("pmpir_{}", name.split_once('_')?.1)));
    let twins: Vec<_> = twins.collect();
    [names, twins, vec![format!("p{name}")]].concat()
}

fn aliases(symbol: &str, names: Vec<String>) -> String {
    let others = names.iter().filter(|name| *name != symbol);
    others.map(|name| format!("ALIAS({symbol}, {name})")).collect::<Vec<_>>().join(" ") + "\n"
}

/// A frequent call with buffers first tests whether they are plain addresses, and only otherwise goes
/// on to its general form.
fn entry(routine: &Routine, symbol: &str, style: Style, passing: Passing) -> String {
    let strings = routine.parameters().filter(|p| matches!(Role::of(p), Role::Text | Role::Texts));
    let strings = strings.filter(|_| passing != Passing::Cfi);
    let lengths: Vec<_> = strings.map(|parameter| format!("{}_length", parameter.name)).collect();
    let formal = |p: &Parameter| format!("{} *{}", pointee(routine, p, passing), p.name);
    let mut formals: Vec<_> = routine.parameters().map(formal).collect();
    formals.extend(routine.has_ierror().then(|| "int *ierror".to_owned()));
    formals.extend(lengths.iter().map(|length| format!("size_t {length}")));
    let formals = if formals.is_empty() { "void".to_owned() } else { formals.join(", ") };
    let returns = routine.function.returns.as_ref().map_or("void", |kind| kind.c_type(false));
    let define = |name: &str, lines: Vec<String>| {
        format!("{returns} {name}({formals}) {{\n    {}\n}}\n", lines.join("\n    "))
    };

    let general = Body::new(passing, Buffers::Any).statements(routine, style, &lengths);
    if !routine.is_frequent() {
        return format!("\n{}", define(symbol, general));
    }
    let buffers = routine.parameters().filter(|p| Role::of(p) == Role::Choice);
    let tests: Vec<_> = buffers.map(|buffer| is_unusual(routine, buffer, passing)).collect();
    let names: Vec<_> = routine.parameters().map(|parameter| parameter.name.as_str()).collect();
    let mut lines = vec![
        format!("if ({}) {{", tests.join(" || ")),
        format!("    general_{symbol}({}, ierror);", names.join(", ")),
        "    return;\n    }".to_owned(),
    ];
    lines.extend(Body::new(passing, Buffers::Plain).statements(routine, style, &lengths));
    format!("\nGENERAL {}{}", define(&format!("general_{symbol}"), general), define(symbol, lines))
}

/// The test for a buffer that may be a section or a sentinel.
fn is_unusual(routine: &Routine, buffer: &Parameter, passing: Passing) -> String {
    let (name, context) = (&buffer.name, sentinel_context(routine, buffer));
    match descriptor_kind(passing) {
        Some(kind) => {
            format!("!is_plain_{kind}({name}) || may_be_sentinel({name}->first, {context})")
        }
        None => format!("may_be_sentinel({name}, {context})"),
    }
}

/// The C type that Fortran's argument points to.
fn pointee<'a>(routine: &Routine, parameter: &'a Parameter, passing: Passing) -> &'a str {
    match Role::of(parameter) {
        Role::Choice if passing == Passing::Gfortran => "GfortranArray",
        Role::Choice | Role::Text if passing == Passing::Cfi => "CfiArray",
        Role::Integer if parameter.kind.name == "range" => "void",
        Role::Integer | Role::Word | Role::Memory => routine.integer_type(parameter),
        Role::Logical | Role::Handle | Role::Index => "int",
        Role::Status | Role::Choice | Role::Detached => "void",
        Role::Text | Role::Texts => "char",
        Role::Callback if BY_HAND.contains(&routine.stem()) => "Procedure",
        // Error handlers and operations get all their arguments by address in C too.
        Role::Callback => parameter.kind.c_type(routine.function.wide),
    }
}
