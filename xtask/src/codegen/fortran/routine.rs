//! Which functions of the table Fortran has, and what each parameter is there.

use anyhow::Result;

use super::{Passing, Style};
use crate::codegen::kinds::Family;
use crate::codegen::table::{Direction, Function, Parameter, Shape, Table};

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

const PROTECT: &str = "MPIX_Checkpoint_protect";

/// A function, with only the parameters that Fortran passes.
pub struct Routine {
    pub function: Function,
    pub is_collective: bool,
}

/// What a call does with a choice argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// The call moves data to or from the argument, so any section will do.
    Data,
    /// The call keeps the argument as a range of bytes, so the argument must be contiguous.
    Range,
    /// The call needs only the address of the first element.
    Location,
}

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
            let functions =
                chapter.functions.iter().filter(|function| match chapter.name.as_str() {
                    "conversions" => {
                        matches!(&*function.name, "MPI_Status_f2f08" | "MPI_Status_f082f")
                    }
                    _ => {
                        !function.name.ends_with("_enqueue")
                            && !function.name.ends_with("_enqueue_c")
                    }
                });
            let is_collective = chapter.name == "collectives";
            functions.map(move |function| Self { function: function.clone(), is_collective })
        });
        let sync_reg = Function::parse(&format!("{SYNC_REG} buf:inout.choice"))?;
        Ok(listed.chain([Self { function: sync_reg, is_collective: false }]).collect())
    }

    pub fn name(&self) -> &str {
        &self.function.name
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
        self.function.returns.is_none() && !self.function.variadic && self.name() != SYNC_REG
    }

    /// Whether Fortran passes this parameter. It does not pass the command line.
    pub fn passes(&self, parameter: &Parameter) -> bool {
        self.name() == "MPI_Comm_spawn" || !matches!(&*parameter.name, "argc" | "argv")
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.function.parameters.iter().filter(|parameter| self.passes(parameter))
    }

    pub fn has(&self, role: Role) -> bool {
        self.parameters().any(|parameter| Role::of(parameter) == role)
    }

    pub fn use_of(&self, buffer: &Parameter) -> Use {
        match (buffer.kind.name.as_str(), buffer.name.as_str()) {
            _ if self.name() == PROTECT => Use::Range,
            ("choice", "base" | "buffer") if buffer.is_written() => Use::Range,
            ("choice", name) if !name.ends_with("_addr") => Use::Location,
            _ => Use::Data,
        }
    }

    /// The one datatype that describes a buffer, if there is one.
    pub fn datatype_of(&self, buffer: &Parameter) -> Option<&Parameter> {
        let describes = |name: &String| match &buffer.shape {
            Shape::Memory(parts) => parts.contains(name),
            _ => true,
        };
        self.parameters().find(|p| p.kind.name == "datatype" && !p.is_array() && describes(&p.name))
    }

    /// Whether the memory of a buffer matters after the call has returned, so that a copy will not do.
    /// The end of a split collective counts, because a copy would be written back over what it reads.
    pub fn keeps_buffers(&self) -> bool {
        let starts = self.stem().ends_with("_begin")
            || self.parameters().any(|p| p.kind.name == "request" || p.kind.name == "win");
        let mut buffers = self.parameters().filter(|p| Role::of(p) == Role::Choice);
        buffers.any(|buffer| match self.use_of(buffer) {
            Use::Data => starts,
            Use::Range => true,
            Use::Location => self.stem().ends_with("_end"),
        })
    }

    /// The ranks that a buffer's data goes to or comes from, in a point-to-point or one-sided call.
    pub fn peers_of(&self, buffer: &Parameter) -> impl Iterator<Item = &Parameter> {
        let names: &[&str] = match buffer.name.as_str() {
            "sendbuf" => &["dest"],
            "recvbuf" => &["source"],
            _ => &["dest", "source", "target_rank"],
        };
        self.parameters().filter(|parameter| names.contains(&parameter.name.as_str()))
    }

    /// Whether a buffer only receives one message, which may be shorter than the count.
    pub fn receives_into(&self, buffer: &Parameter) -> bool {
        buffer.direction == Direction::Out
            && self.parameters().any(|p| p.name == "source" || p.kind.name == "message")
    }

    /// Whether the routine moves data and is called so often that a few instructions matter.
    pub fn is_frequent(&self) -> bool {
        let name = self.stem();
        let is_rare =
            name.starts_with("MPI_File_") || name.ends_with("_init") || self.has(Role::Text);
        let mut buffers = self.parameters().filter(|p| Role::of(p) == Role::Choice).peekable();
        !is_rare && buffers.peek().is_some() && buffers.all(|it| self.use_of(it) == Use::Data)
    }

    /// How the modules pass the buffers. An address is right wherever a copy will do, and gfortran
    /// takes more kinds of argument for it than for a descriptor.
    pub fn passing(&self) -> Passing {
        if self.keeps_buffers() { Passing::Cfi } else { Passing::Address }
    }

    /// The standard's name for the specific procedure that takes descriptors.
    pub fn descriptor_name(&self, style: Style) -> String {
        format!("{}_{}", self.name(), if style == Style::F08 { "f08ts" } else { "fts" })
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
            _ => parameter.kind.c_type(self.function.wide),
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
