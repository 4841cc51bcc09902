//! Writes the statements of an entry point: the conversion of each argument, the call of the C
//! function, and the conversion of its results.

use super::routine::{Role, Routine, SYNC_REG, Use};
use super::{Passing, Style};
use crate::codegen::table::{Direction, Parameter};

/// The functions whose arguments a hand-written `fortran_NAME` converts. It gets them as they came.
pub const BY_HAND: [&str; 12] = [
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

/// The string parameters whose leading blanks are kept.
const INDENTABLE: [&str; 4] = ["comm_name", "type_name", "win_name", "string"];

/// The end of the names of the C functions that read this kind of descriptor.
pub fn descriptor_kind(passing: Passing) -> Option<&'static str> {
    match passing {
        Passing::Address => None,
        Passing::Gfortran => Some("gfortran"),
        Passing::Cfi => Some("cfi"),
    }
}

/// The arguments that tell which sentinels a buffer can be: its datatype, and whether the call is
/// collective.
pub fn sentinel_context(routine: &Routine, buffer: &Parameter) -> String {
    let datatype = match routine.datatype_of(buffer) {
        Some(datatype) => format!("*{}", datatype.name),
        None if buffer.kind.name == "bytes" => "MPI_BYTE".to_owned(),
        None => "MPI_DATATYPE_NULL".to_owned(),
    };
    format!("{datatype}, {}", u8::from(routine.is_collective))
}

/// What the buffers of a call may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Buffers {
    /// Every buffer is contiguous, and none is a sentinel such as MPI_IN_PLACE.
    Plain,
    Any,
}

/// The statements around a call.
pub struct Body {
    passing: Passing,
    buffers: Buffers,
    before: Vec<String>,
    after: Vec<String>,
}

impl Body {
    pub fn new(passing: Passing, buffers: Buffers) -> Self {
        Self { passing, buffers, before: Vec::new(), after: Vec::new() }
    }

    /// All the statements of an entry point, with the call itself. `lengths` names the hidden
    /// lengths of the strings.
    pub fn statements(
        mut self,
        routine: &Routine,
        style: Style,
        lengths: &[String],
    ) -> Vec<String> {
        let call = if BY_HAND.contains(&routine.stem()) {
            let names = routine.parameters().map(|parameter| &parameter.name);
            let arguments: Vec<_> = names.chain(lengths).map(String::as_str).collect();
            format!("fortran_{}({})", routine.name()[4..].to_lowercase(), arguments.join(", "))
        } else {
            let parameters = routine.function.parameters.iter();
            let arguments: Vec<_> = parameters.map(|p| self.argument(routine, p, style)).collect();
            format!("{}({})", routine.name(), arguments.join(", "))
        };
        let Body { before: mut lines, after, .. } = self;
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
        lines
    }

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
                    Passing::Cfi => format!("{name}->first, text_length({name})"),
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
                    // In `mpif.h` and `use mpi` the argument is the buffer itself, which must not
                    // be written.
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
        let is_plain = self.buffers == Buffers::Plain;
        let buffer = match descriptor_kind(self.passing) {
            None => name.clone(),
            Some(_) if is_plain || used == Use::Location => format!("{name}->first"),
            Some(kind) => {
                self.before.push(format!("Section {name}_section;"));
                self.before
                    .push(format!("void *{name}_data = from_{kind}({name}, &{name}_section);"));
                if used == Use::Range {
                    self.refuse_section(routine, name);
                } else {
                    self.allow_excess(routine, parameter);
                }
                format!("{name}_data")
            }
        };
        match used {
            _ if is_plain => buffer,
            Use::Data => format!("c_buffer({buffer}, {})", sentinel_context(routine, parameter)),
            Use::Range | Use::Location => format!("c_location({buffer})"),
        }
    }

    /// Lets the count reach beyond a section where no data need go there.
    fn allow_excess(&mut self, routine: &Routine, buffer: &Parameter) {
        let name = &buffer.name;
        if routine.receives_into(buffer) {
            self.before.push(format!("{name}_section.is_receiving = 1;"));
        }
        let is_null = |peer: &Parameter| format!("*{} == MPI_PROC_NULL", peer.name);
        let tests: Vec<_> = routine.peers_of(buffer).map(is_null).collect();
        if !tests.is_empty() {
            self.before.push(format!("if ({}) {name}_data = {name}->first;", tests.join(" && ")));
        }
    }

    /// Returns with an error unless the buffer is contiguous.
    fn refuse_section(&mut self, routine: &Routine, name: &str) {
        let Routine { function, .. } = routine;
        let handle =
            function.comm_position().map(|at| format!("*{}", function.parameters[at].name));
        let (call, handle) = (routine.name(), handle.as_deref().unwrap_or("0"));
        self.before.push(format!("{name}_data = as_range({name}_data, &{name}_section);"));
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
