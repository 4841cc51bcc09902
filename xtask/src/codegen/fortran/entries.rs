//! Writes the C functions that Fortran calls. Each converts its arguments and calls the MPICH ABI's
//! function. The macros and helpers that they use are in `ompi/capi/src/fortran`.

use super::routine::{Role, Routine, SYNC_REG, Use};
use super::{HANDLES, Passing, Style, comparison, sized_types};
use crate::codegen::NOTICE;
use crate::codegen::table::{Direction, Parameter};

/// The functions whose arguments a hand-written `fortran_NAME` converts. It gets them as they came.
const BY_HAND: [&str; 12] = [
    "MPI_Comm_create_keyval",
    "MPI_Comm_spawn",
    "MPI_Comm_spawn_multiple",
    "MPI_Grequest_start",
    "MPI_Info_get",
    "MPI_Info_get_string",
    "MPI_Keyval_create",
    "MPI_Register_datarep",
    "MPI_Session_get_nth_pset",
    "MPI_Type_create_keyval",
    "MPI_Win_create_keyval",
    SYNC_REG,
];

/// The strings whose leading blanks count.
const INDENTABLE: [&str; 4] = ["comm_name", "type_name", "win_name", "string"];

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

fn entry(routine: &Routine, symbol: &str, style: Style, passing: Passing) -> String {
    let strings = routine.parameters().filter(|p| matches!(Role::of(p), Role::Text | Role::Texts));
    let strings = strings.filter(|_| passing != Passing::Cfi);
    let lengths: Vec<_> = strings.map(|parameter| format!("{}_length", parameter.name)).collect();
    let formal = |p: &Parameter| format!("{} *{}", pointee(routine, p, passing), p.name);
    let mut formals: Vec<_> = routine.parameters().map(formal).collect();
    formals.extend(routine.has_ierror().then(|| "int *ierror".to_owned()));
    formals.extend(lengths.iter().map(|length| format!("size_t {length}")));
    let formals = if formals.is_empty() { "void".to_owned() } else { formals.join(", ") };

    let mut body = Body { passing, before: Vec::new(), after: Vec::new() };
    let call = if BY_HAND.contains(&routine.stem()) {
        let names = routine.parameters().map(|parameter| parameter.name.clone());
        let arguments: Vec<_> = names.chain(lengths).collect();
        format!("fortran_{}({})", routine.name()[4..].to_lowercase(), arguments.join(", "))
    } else {
        let parameters = routine.function.parameters.iter();
        let arguments: Vec<_> = parameters.map(|p| body.argument(routine, p, style)).collect();
        format!("{}({})", routine.name(), arguments.join(", "))
    };

    let Body { before: mut lines, after, .. } = body;
    if routine.function.returns.is_some() {
        lines.push(format!("return {call};"));
    } else if !routine.has_ierror() {
        lines.push(format!("{call};"));
    } else if after.is_empty() {
        lines.push(format!("report(ierror, {call});"));
    } else {
        lines.push(format!("int code = {call};"));
        lines.extend(after);
        lines.push("report(ierror, code);".to_owned());
    }
    let returns = routine.function.returns.as_ref().map_or("void", |kind| kind.c_type(false));
    format!("\n{returns} {symbol}({formals}) {{\n    {}\n}}\n", lines.join("\n    "))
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

/// The statements around a call.
struct Body {
    passing: Passing,
    before: Vec<String>,
    after: Vec<String>,
}

impl Body {
    /// The expression that C gets.
    fn argument(&mut self, routine: &Routine, parameter: &Parameter, style: Style) -> String {
        if !routine.passes(parameter) {
            return "0".to_owned();
        }
        let name = &parameter.name;
        let kind = parameter.kind.name.as_str();
        let (written, array) = (parameter.is_written(), parameter.is_array());
        let narrowed = routine.is_narrow() && kind == "aint";
        match Role::of(parameter) {
            Role::Choice => self.choice(routine, parameter),
            Role::Status if kind == "status" && array => {
                format!("c_statuses({name}, *{})", routine.function.parameters[0].name)
            }
            Role::Status if kind == "status" => format!("c_status({name})"),
            Role::Text if written => {
                self.before.push(format!("char c_{name}[LONGEST_TEXT];"));
                self.on_success(format!("store_text({name}, {name}_length, c_{name});"));
                format!("c_{name}")
            }
            Role::Text => {
                let convert = if INDENTABLE.contains(&&**name) { "c_text" } else { "c_word" };
                let string = match self.passing {
                    Passing::Cfi => format!("{name}->first, {name}->element_bytes"),
                    _ => format!("{name}, {name}_length"),
                };
                self.scratch("char", name, format!("{convert}({string})"))
            }
            Role::Handle if kind == "file" && written => {
                let start = match parameter.direction {
                    Direction::InOut => format!("PMPI_File_f2c(*{name})"),
                    _ => "MPI_FILE_NULL".to_owned(),
                };
                self.after.push(format!("*{name} = PMPI_File_c2f(c_{name});"));
                self.local("MPI_File ", name, &start)
            }
            Role::Handle if kind == "file" => format!("PMPI_File_f2c(*{name})"),
            Role::Index if array => {
                self.after.push(format!("count_from_one({name}, *outcount, code);"));
                name.clone()
            }
            Role::Index => {
                self.after.push(format!("*{name} = c_{name} < 0 ? c_{name} : c_{name} + 1;"));
                self.local("int ", name, "MPI_UNDEFINED")
            }
            Role::Word if written => {
                let key = &routine.function.parameters[1].name;
                let store = format!("*{name} = fortran_attribute(*{key}, c_{name});");
                self.after.push(format!("if (code == MPI_SUCCESS && *flag) {store}"));
                self.local("void *", name, "NULL")
            }
            Role::Word => format!("c_attribute(*{name})"),
            Role::Detached => {
                match style {
                    // There it is the buffer itself, which must not be written.
                    Style::Classic => self.before.push(format!("(void){name};")),
                    Style::F08 => {
                        self.on_success(format!("*(void **){name} = fortran_location(c_{name});"))
                    }
                }
                self.local("void *", name, "NULL")
            }
            Role::Integer if narrowed && array => {
                self.scratch("MPI_Aint", name, format!("widened({name}, *count)"))
            }
            Role::Integer if narrowed && written => {
                self.on_success(format!("*{name} = (int)c_{name};"));
                self.local("MPI_Aint ", name, "0")
            }
            Role::Integer if kind == "weight" => format!("c_weights({name})"),
            Role::Integer if name == "array_of_errcodes" => format!("c_errcodes({name})"),
            Role::Integer if name.ends_with("keyval") && !written => format!("c_key(*{name})"),
            Role::Integer | Role::Handle if !written && !array => format!("*{name}"),
            Role::Logical if kind == "flag" && !written && !array => format!("*{name}"),
            _ => name.clone(),
        }
    }

    /// The expression for a buffer of any type and rank.
    fn choice(&mut self, routine: &Routine, parameter: &Parameter) -> String {
        let (name, used) = (&parameter.name, routine.use_of(parameter));
        let buffer = match self.passing {
            Passing::Address => name.clone(),
            _ if used == Use::Location => format!("{name}->first"),
            passing => {
                let from = if passing == Passing::Cfi { "from_cfi" } else { "from_gfortran" };
                self.before.push(format!("Section {name}_section;"));
                self.before.push(format!("void *{name}_data = {from}({name}, &{name}_section);"));
                if used == Use::Range {
                    self.refuse_section(routine, name);
                }
                format!("{name}_data")
            }
        };
        if used != Use::Data {
            return format!("c_location({buffer})");
        }
        let datatype = match routine.datatype_of(parameter) {
            Some(datatype) => format!("*{}", datatype.name),
            None if parameter.kind.name == "bytes" => "MPI_BYTE".to_owned(),
            None => "MPI_DATATYPE_NULL".to_owned(),
        };
        format!("c_buffer({buffer}, {datatype}, {})", u8::from(routine.is_collective))
    }

    /// Returns with an error unless the buffer is contiguous.
    fn refuse_section(&mut self, routine: &Routine, name: &str) {
        let Routine { function, .. } = routine;
        let handle =
            function.comm_position().map(|at| format!("*{}", function.parameters[at].name));
        let (call, handle) = (routine.name(), handle.as_deref().unwrap_or("0"));
        self.before.push(format!("if (is_section({name}_data)) {{"));
        for made in routine.parameters().filter(|p| p.kind.name == "win" && p.is_written()) {
            self.before.push(format!("    *{} = MPI_WIN_NULL;", made.name));
        }
        let refusal = format!("skein_refuse_section(\"{call}\", \"{name}\", {handle})");
        self.before.extend([
            format!("    report(ierror, {refusal});"),
            "    return;".into(),
            "}".into(),
        ]);
    }

    /// Declares a variable for the call to write, and gives its address.
    fn local(&mut self, c_type: &str, name: &str, start: &str) -> String {
        self.before.push(format!("{c_type}c_{name} = {start};"));
        format!("&c_{name}")
    }

    /// Declares memory that is freed on return.
    fn scratch(&mut self, c_type: &str, name: &str, value: String) -> String {
        self.before.push(format!("SCRATCH {c_type} *c_{name} = {value};"));
        format!("c_{name}")
    }

    fn on_success(&mut self, statement: String) {
        self.after.push(format!("if (code == MPI_SUCCESS) {statement}"));
    }
}
