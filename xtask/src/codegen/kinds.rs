//! What each kind of parameter is in C and in the hand-written Rust.

use anyhow::{Result, bail};

#[derive(Clone)]
pub struct Kind {
    pub name: String,
    pub family: Family,
    /// The C type, then the C type in a `_c` twin.
    c_types: [String; 2],
    /// The Rust type of one value.
    pub rust: &'static str,
}

/// Kinds that are passed and converted in the same way.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    /// A number or a handle: passed by value, or through a pointer when it is written.
    Value,
    /// A value that must not be negative, with the error class for one that is.
    Size(&'static str),
    /// A `void *` that holds an address for the call to fill in.
    Pointer,
    /// A pointer that the call does not follow, or follows in its own way.
    Address,
    /// Memory that other parameters describe.
    Memory,
    Status,
    String,
    Callback,
}

use Family::{Address, Callback, Memory, Pointer, Size, Status, String as Text, Value};

/// Name, family, C type, C type in a `_c` twin if it differs, Rust type.
const KINDS: &[(&str, Family, &str, &str, &str)] = &[
    ("int", Value, "int", "", "i32"),
    ("fint", Value, "MPI_Fint", "", "i32"),
    ("double", Value, "double", "", "f64"),
    ("flag", Value, "int", "", "bool"),
    ("rank", Value, "int", "", "Peer"),
    ("root", Value, "int", "", "Root"),
    ("tag", Value, "int", "", "Tag"),
    ("index", Value, "int", "", "Option<usize>"),
    ("weight", Value, "int", "", "i32"),
    ("range", Value, "int", "", "[i32; 3]"),
    ("natural", Size("Arg"), "int", "", "usize"),
    ("ndims", Size("Dims"), "int", "", "usize"),
    ("length", Size("Count"), "int", "", "usize"),
    ("count", Size("Count"), "int", "MPI_Count", "usize"),
    ("bigcount", Size("Count"), "MPI_Count", "", "usize"),
    ("size", Size("Count"), "size_t", "", "usize"),
    ("stride", Value, "int", "MPI_Count", "isize"),
    ("displ", Value, "int", "MPI_Aint", "isize"),
    ("span", Value, "MPI_Aint", "MPI_Count", "isize"),
    ("bigspan", Value, "MPI_Count", "", "isize"),
    ("aint", Value, "MPI_Aint", "", "isize"),
    ("offset", Value, "MPI_Offset", "", "isize"),
    ("comm", Value, "MPI_Comm", "", "CommId"),
    ("datatype", Value, "MPI_Datatype", "", "TypeId"),
    ("errhandler", Value, "MPI_Errhandler", "", "ErrhandlerId"),
    ("file", Value, "MPI_File", "", "FileId"),
    ("group", Value, "MPI_Group", "", "GroupId"),
    ("info", Value, "MPI_Info", "", "InfoId"),
    ("message", Value, "MPI_Message", "", "MessageId"),
    ("op", Value, "MPI_Op", "", "OpId"),
    ("request", Value, "MPI_Request", "", "RequestId"),
    ("session", Value, "MPI_Session", "", "SessionId"),
    ("win", Value, "MPI_Win", "", "WinId"),
    ("pointer", Pointer, "void", "", "usize"),
    ("address", Address, "void *", "", "usize"),
    ("choice", Address, "void", "", "usize"),
    ("argc_ref", Address, "int *", "", "usize"),
    ("argv_ref", Address, "char ***", "", "usize"),
    ("argv", Address, "char **", "", "Argv"),
    ("argvs", Address, "char ***", "", "Argvs"),
    ("buffer", Memory, "void", "", "Buffer"),
    ("bytes", Memory, "void", "", "Buffer"),
    ("data", Memory, "void", "", "Data"),
    ("blocks", Memory, "void", "", "Blocks"),
    ("shares", Memory, "void", "", "Shares"),
    ("status", Status, "MPI_Status", "", "CStatus"),
    ("f_status", Status, "MPI_Fint", "", "CStatus"),
    ("f08_status", Status, "MPI_F08_status", "", "CStatus"),
    ("string", Text, "char", "", "&[u8]"),
    ("proxy", Callback, "void", "", "Proxy"),
    ("destructor_fn", Callback, "MPIX_Destructor_function", "", "DestructorFn"),
    ("stateful_user", Callback, "MPIX_User_function_x", "", "UserFn"),
];

/// Callbacks are named `x_fn` for the C type `MPI_X_function`. The first match gives the Rust type.
const CALLBACKS: &[(&str, &str)] = &[
    ("copy", "CopyFn"),
    ("delete", "DeleteFn"),
    ("errhandler", "ErrorFn"),
    ("user", "UserFn"),
    ("grequest", "GrequestFn"),
    ("datarep", "DatarepFn"),
    ("t_event", "EventFn"),
];

impl Kind {
    pub fn named(name: &str) -> Result<Self> {
        let kind = |family, narrow: &str, wide: &str, rust| {
            let wide = if wide.is_empty() { narrow } else { wide };
            Self { name: name.to_owned(), family, c_types: [narrow.into(), wide.into()], rust }
        };
        if let Some(&(_, family, narrow, wide, rust)) = KINDS.iter().find(|row| row.0 == name) {
            return Ok(kind(family, narrow, wide, rust));
        }
        if let Some(stem) = name.strip_suffix("_fn")
            && let Some((_, rust)) = CALLBACKS.iter().find(|(word, _)| stem.contains(word))
        {
            let narrow = format!("MPI_{}_function", capitalised(stem));
            let widens = matches!(stem, "user" | "datarep_conversion");
            let wide = if widens { format!("{narrow}_c") } else { String::new() };
            return Ok(kind(Callback, &narrow, &wide, rust));
        }
        if name.starts_with("t_") {
            return Ok(kind(Value, &format!("MPI_{}", capitalised(name)), "", "usize"));
        }
        bail!("unknown kind `{name}`")
    }

    pub fn widens(&self) -> bool {
        self.c_types[0] != self.c_types[1]
    }

    pub fn c_type(&self, wide: bool) -> &str {
        &self.c_types[usize::from(wide)]
    }

    pub fn is_handle(&self) -> bool {
        self.rust.ends_with("Id")
    }

    /// The Rust type in which a value of this kind arrives from C.
    pub fn raw_type(&self, wide: bool) -> &'static str {
        match self.c_type(wide) {
            "int" | "MPI_Fint" => "i32",
            "double" => "f64",
            _ if self.is_handle() => "u32",
            _ => "i64",
        }
    }
}

pub fn capitalised(word: &str) -> String {
    let (first, rest) = word.split_at(1);
    first.to_uppercase() + rest
}
