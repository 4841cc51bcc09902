//! Which functions of the table Fortran has, and what each parameter is there.

use anyhow::Result;

use super::Style;
use crate::codegen::kinds::Family;
use crate::codegen::table::{Function, Parameter, Table};

/// MPI-1 calls that take a default INTEGER where C has an address. `mpi_f08` lacks them.
const NARROW: [&str; 10] = [
    "MPI_Address",
    "MPI_Attr_get",
    "MPI_Attr_put",
    "MPI_Keyval_create",
    "MPI_Type_extent",
    "MPI_Type_hindexed",
    "MPI_Type_hvector",
    "MPI_Type_lb",
    "MPI_Type_struct",
    "MPI_Type_ub",
];

/// The other calls that `mpi_f08` lacks.
const OUTDATED: [&str; 5] = [
    "MPI_Attr_delete",
    "MPI_Errhandler_create",
    "MPI_Errhandler_get",
    "MPI_Errhandler_set",
    "MPI_Keyval_free",
];

/// Keywords that differ from the table's names: function, name in the table, keyword.
const KEYWORDS: [(&str, &str, &str); 1] = [("MPI_Precv_init", "dest", "source")];

pub const SYNC_REG: &str = "MPI_F_sync_reg";

/// A function, with only the parameters that Fortran passes.
pub struct Routine(pub Function);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Integer,
    Logical,
    Handle,
    Status,
    /// A position in an array of requests, which counts from 1.
    Index,
    /// A buffer of any type and rank.
    Choice,
    Text,
    /// An array of strings.
    Texts,
    Callback,
    /// An attribute's value, or a callback's extra state.
    Word,
    /// The address of memory that the call provides.
    Memory,
    /// The address of a buffer that was attached.
    Detached,
}

impl Routine {
    pub fn all(table: &Table) -> Result<Vec<Self>> {
        let chapters = table.chapters.iter().filter(|chapter| chapter.name != "tools");
        let listed = chapters.flat_map(|chapter| {
            chapter.functions.iter().filter(|function| match chapter.name.as_str() {
                "conversions" => matches!(&*function.name, "MPI_Status_f2f08" | "MPI_Status_f082f"),
                _ => !function.name.ends_with("_enqueue") && !function.name.ends_with("_enqueue_c"),
            })
        });
        let sync_reg = Function::parse(&format!("{SYNC_REG} buf:inout.choice"))?;
        Ok(listed.cloned().chain([sync_reg]).map(Self).collect())
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The name without the `_c` of a large-count form.
    pub fn stem(&self) -> &str {
        self.name().strip_suffix("_c").unwrap_or(self.name())
    }

    pub fn is_in(&self, style: Style) -> bool {
        match style {
            Style::Classic => self.name() == self.stem(),
            Style::F08 => !self.is_narrow() && !OUTDATED.contains(&self.name()),
        }
    }

    pub fn is_narrow(&self) -> bool {
        NARROW.contains(&self.name())
    }

    pub fn has_ierror(&self) -> bool {
        self.0.returns.is_none() && !self.0.variadic && self.name() != SYNC_REG
    }

    /// Whether Fortran passes it. The command line it does not.
    pub fn passes(&self, parameter: &Parameter) -> bool {
        self.name() == "MPI_Comm_spawn" || !matches!(&*parameter.name, "argc" | "argv")
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.0.parameters.iter().filter(|parameter| self.passes(parameter))
    }

    pub fn has(&self, role: Role) -> bool {
        self.parameters().any(|parameter| Role::of(parameter) == role)
    }

    pub fn keyword<'a>(&self, parameter: &'a Parameter) -> &'a str {
        let renamed = KEYWORDS.iter().find(|row| (row.0, row.1) == (self.stem(), &parameter.name));
        renamed.map_or(&parameter.name, |row| row.2)
    }

    /// The C type of an integer or a word, as Fortran passes it.
    pub fn integer_type<'a>(&self, parameter: &'a Parameter) -> &'a str {
        match Role::of(parameter) {
            _ if self.is_narrow() => "int",
            Role::Word | Role::Memory => "MPI_Aint",
            _ => parameter.kind.c_type(self.0.wide),
        }
    }
}

impl Role {
    pub fn of(parameter: &Parameter) -> Self {
        let kind = &parameter.kind;
        match (parameter.name.as_str(), kind.name.as_str(), kind.family) {
            ("attribute_val" | "extra_state", ..) => Self::Word,
            ("buffer_addr", ..) => Self::Detached,
            ("logical_true" | "logical_false", ..) | (_, "flag", _) => Self::Logical,
            (_, "index", _) => Self::Index,
            (_, "argv" | "argvs", _) => Self::Texts,
            (.., Family::Pointer) => Self::Memory,
            (.., Family::Address | Family::Memory) => Self::Choice,
            (.., Family::Status) => Self::Status,
            (.., Family::String) => Self::Text,
            (.., Family::Callback) => Self::Callback,
            _ if kind.is_handle() => Self::Handle,
            (.., Family::Value | Family::Size(_)) => Self::Integer,
        }
    }
}
