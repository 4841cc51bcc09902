//! Writes the modules `mpi` and `mpi_f08`, and the one with the types that they share. They hold
//! interfaces and no code.

use super::routine::{Role, Routine, Use};
use super::{HANDLES, Passing, Style, comparison, constants, sized_types};
use crate::codegen::NOTICE;
use crate::codegen::table::{Direction, Parameter, Table};

pub fn types() -> String {
    let mut text = format!("! {NOTICE}\n\nmodule skein_mpi_types\n  implicit none\n\n");
    text += constants::KINDS;
    text += "
  type, bind(C) :: MPI_Status
    integer :: count_lo, count_hi_and_cancelled
    integer :: MPI_SOURCE, MPI_TAG, MPI_ERROR
  end type
";
    for handle in HANDLES {
        text += &format!("\n  type, bind(C) :: {handle}\n    integer :: MPI_VAL\n  end type\n");
        for (operator, relation) in [("==", "eq"), ("/=", "ne")] {
            let name = comparison(handle, relation);
            text += &format!(
                "  private :: {name}
  interface operator({operator})
    elemental logical function {name}(a, b)
      import
      type({handle}), intent(in) :: a, b
    end function
  end interface
"
            );
        }
    }
    for (name, declared, _) in sized_types() {
        let declared = declared.replace("character(", "character(len=*, ");
        text += &format!(
            "
  private :: {name}
  interface MPI_Sizeof
    subroutine {name}(x, size, ierror)
      {declared}, intent(in) :: x(..)
      integer, intent(out) :: size
      integer, optional, intent(out) :: ierror
    end subroutine
  end interface
"
        );
    }
    text + "end module\n"
}

pub fn render(table: &Table, routines: &[Routine], style: Style) -> String {
    let (name, callbacks) = match style {
        Style::Classic => ("mpi", constants::CALLBACKS),
        Style::F08 => ("mpi_f08", include_str!("../../../api/fragments/callbacks.f90")),
    };
    let declarations = constants::declarations(table, style, true);
    let mut text = format!(
        "! {NOTICE}

module {name}
  use, intrinsic :: iso_c_binding, only: c_ptr
  use skein_mpi_types
  implicit none
  private :: c_ptr

{declarations}
{callbacks}"
    );
    for routine in routines.iter().filter(|routine| routine.is_in(style)) {
        text += &match style {
            Style::Classic => classic(routine),
            Style::F08 => f08(routine, routines),
        };
    }
    text + "end module\n"
}

fn classic(routine: &Routine) -> String {
    let name = routine.name();
    let plain = Form { routine, style: Style::Classic, c_ptr: false };
    if !routine.has(Role::Memory) {
        let (body, twin) = (plain.body(name), plain.twin(name));
        return format!("\n  interface\n{body}  end interface\n  {twin}\n");
    }
    let overloaded = |name: String| {
        let with_pointer = Form { c_ptr: true, ..plain }.body(&format!("{name}_cptr"));
        format!("\n  interface {name}\n{}{with_pointer}  end interface\n", plain.body(&name))
    };
    overloaded(name.to_owned()) + &overloaded(format!("P{name}"))
}

/// A large-count form overloads the plain one, unless only a callback tells them apart.
fn f08(routine: &Routine, routines: &[Routine]) -> String {
    let form = |routine| Form { routine, style: Style::F08, c_ptr: true };
    let has_own_name = routine.has(Role::Callback);
    let generic = if has_own_name { routine.name() } else { routine.stem() };
    if generic != routine.name() {
        // Addresses and large counts are integers of one kind.
        let types = |routine| form(routine).body("").replace("_ADDRESS_", "_COUNT_");
        if routines.iter().any(|plain| plain.name() == generic && types(plain) == types(routine)) {
            return String::new();
        }
    }
    let specific = match routine.passing() {
        Passing::Address => format!("{}_f08", routine.name()),
        _ => routine.descriptor_name(Style::F08),
    };
    let (body, twin) = (form(routine).body(&specific), form(routine).twin(&specific));
    format!(
        "
  interface {generic}
{body}  end interface
  {twin}
  interface P{generic}
    procedure P{specific}
  end interface
"
    )
}

/// One way to declare a routine.
#[derive(Clone, Copy)]
struct Form<'a> {
    routine: &'a Routine,
    style: Style,
    /// Whether the address of new memory is a C_PTR.
    c_ptr: bool,
}

impl Form<'_> {
    fn passing(self) -> Passing {
        self.routine.passing()
    }

    /// The BIND attribute of a routine that has one. Its symbol starts with `prefix`.
    fn binding(self, prefix: &str) -> Option<String> {
        let symbol = self.routine.descriptor_name(self.style);
        (self.passing() == Passing::Cfi).then(|| format!("bind(C, name='{prefix}{symbol}')"))
    }

    /// Declares the profiling name of the routine `name`.
    fn twin(self, name: &str) -> String {
        let binding = self.binding("P").map_or(String::new(), |it| format!(", &\n      {it}"));
        format!("procedure({name}){binding} :: P{name}")
    }

    fn body(self, name: &str) -> String {
        let routine = self.routine;
        let mut keywords: Vec<_> = routine.parameters().map(|p| routine.keyword(p)).collect();
        // An array's bounds may name a scalar, which must be declared first.
        let (arrays, others): (Vec<_>, Vec<_>) =
            routine.parameters().partition(|p| Role::of(p) == Role::Texts);
        let mut lines: Vec<_> = others.iter().chain(&arrays).map(|p| self.declaration(p)).collect();
        if routine.has_ierror() {
            keywords.push("ierror");
            lines.push(match self.style {
                Style::Classic => "integer :: ierror".to_owned(),
                Style::F08 => "integer, optional, intent(out) :: ierror".to_owned(),
            });
        }
        let (result, unit) = match &routine.function.returns {
            Some(kind) => (format!("{} :: {name}", number(kind.c_type(false))), "function"),
            None => (String::new(), "subroutine"),
        };
        lines.extend((!result.is_empty()).then_some(result));
        let rows: Vec<_> = keywords.chunks(4).map(|row| row.join(", ")).collect();
        let keywords = rows.join(", &\n        ");
        let lines: String = lines.iter().map(|line| format!("      {line}\n")).collect();
        // With no name, the text only serves to compare the arguments of two forms.
        let binding = self.binding("").filter(|_| !name.is_empty());
        let binding = binding.map_or(String::new(), |it| format!(" &\n        {it}"));
        format!("    {unit} {name}({keywords}){binding}\n      import\n{lines}    end {unit}\n")
    }

    fn declaration(self, parameter: &Parameter) -> String {
        let (name, kind) = (self.routine.keyword(parameter), parameter.kind.name.as_str());
        let (role, f08) = (Role::of(parameter), self.style == Style::F08);
        let intent = self.intent(parameter);
        let mut bounds = if parameter.is_array() { "(*)" } else { "" };
        let declared = match role {
            Role::Memory | Role::Detached if self.c_ptr => "type(c_ptr)".to_owned(),
            // TARGET tells gfortran that a later call may use the memory. ASYNCHRONOUS does not.
            Role::Choice if self.passing() == Passing::Cfi => {
                return format!("type(*){intent}, asynchronous, target :: {name}(..)");
            }
            // Older gfortrans allow no CHARACTER(LEN=*) in a BIND(C) routine.
            Role::Text if self.passing() == Passing::Cfi => {
                return format!("type(*){intent} :: {name}(..)");
            }
            Role::Choice | Role::Detached => {
                let unchecked = format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}");
                // With INTENT(IN) no copy of a section is written back, over data that has arrived
                // meanwhile. With TARGET the compiler still expects the memory to change.
                let is_location =
                    role == Role::Choice && self.routine.use_of(parameter) == Use::Location;
                let attributes = if is_location { ", intent(in), target" } else { intent };
                return format!("{unchecked}\n      type(*){attributes} :: {name}(*)");
            }
            Role::Callback if f08 => {
                return format!(
                    "procedure({}) :: {name}",
                    parameter.kind.c_type(self.routine.function.wide)
                );
            }
            Role::Callback => return format!("external :: {name}"),
            Role::Status if kind == "f08_status" || (f08 && kind == "status") => {
                "type(MPI_Status)".to_owned()
            }
            Role::Status => {
                bounds =
                    if bounds.is_empty() { "(MPI_STATUS_SIZE)" } else { "(MPI_STATUS_SIZE, *)" };
                "integer".to_owned()
            }
            Role::Handle if f08 => format!("type({})", parameter.kind.c_type(false)),
            Role::Handle | Role::Index => "integer".to_owned(),
            Role::Logical => "logical".to_owned(),
            Role::Text => "character(len=*)".to_owned(),
            Role::Texts => {
                bounds = if kind == "argvs" { "(count, *)" } else { "(*)" };
                "character(len=*)".to_owned()
            }
            Role::Integer | Role::Word | Role::Memory => {
                if kind == "range" {
                    bounds = "(3, *)";
                }
                number(self.routine.integer_type(parameter)).to_owned()
            }
        };
        // Callbacks write the extra state during later calls.
        let attributes = if name == "extra_state" { ", target" } else { intent };
        format!("{declared}{attributes} :: {name}{bounds}")
    }

    /// INTENT(OUT) lets a compiler discard the old value before the call. So it is left off what a
    /// call may not write, and off everything in `mpi`, whose users pass one variable twice.
    fn intent(self, parameter: &Parameter) -> &'static str {
        let always_written = !parameter.is_array()
            && !matches!(Role::of(parameter), Role::Status | Role::Text | Role::Word);
        match parameter.direction {
            Direction::In => ", intent(in)",
            _ if self.style == Style::Classic || Role::of(parameter) == Role::Choice => "",
            Direction::Mut => ", intent(in)",
            Direction::Out if always_written => ", intent(out)",
            Direction::Out | Direction::InOut => "",
        }
    }
}

/// The Fortran type of a C number.
fn number(c_type: &str) -> &'static str {
    match c_type {
        "double" => "double precision",
        "MPI_Aint" => "integer(kind=MPI_ADDRESS_KIND)",
        "MPI_Offset" => "integer(kind=MPI_OFFSET_KIND)",
        "MPI_Count" | "size_t" => "integer(kind=MPI_COUNT_KIND)",
        _ => "integer",
    }
}
