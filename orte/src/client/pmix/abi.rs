//! The layouts and numbers of PMIx's C interface that we use. They are the same from version 2 on.

use std::ffi::{CStr, c_char, c_int, c_void};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const NOT_FOUND: Status = -46;
pub const NOT_SUPPORTED: Status = -47;
/// The status of an asynchronous call that has finished at once, and will not call back.
pub const OPERATION_SUCCEEDED: Status = -157;
/// The events for a lost server: unreachable, connection lost, and its code before version 4.
pub const SERVER_LOST: [Status; 3] = [-25, -61, -101];

/// The rank that stands for a whole job.
pub const WILDCARD: u32 = u32::MAX - 1;
/// The scope of a value that every rank may get.
pub const GLOBAL: u8 = 3;

const BOOL: u16 = 1;
const STRING: u16 = 3;
const INT: u16 = 6;
const BYTE_OBJECT: u16 = 27;
/// `int`, `int32_t`, `unsigned`, `uint32_t` and a rank. Servers differ in which they give.
const WORDS: [u16; 5] = [INT, 9, 11, 14, 40];

type Key = [u8; 512];

fn key(name: &CStr) -> Key {
    let mut key = [0; 512];
    key[..511].iter_mut().zip(name.to_bytes()).for_each(|(to, from)| *to = *from);
    key
}

/// `pmix_proc_t`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Process {
    namespace: [u8; 256],
    pub rank: u32,
}

impl Process {
    pub const NONE: Self = Self { namespace: [0; 256], rank: 0 };

    pub fn sibling(&self, rank: u32) -> Self {
        Self { rank, ..*self }
    }
}

/// An address and a length. A string has only the address.
#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes(*mut u8, usize);

#[derive(Clone, Copy)]
#[repr(C)]
union Data {
    flag: bool,
    word: u32,
    bytes: Bytes,
    whole: [u64; 3],
}

/// `pmix_value_t`.
#[repr(C)]
pub struct Value {
    kind: u16,
    data: Data,
}

/// What a value holds.
pub enum Datum {
    Number(u32),
    /// A string without its last zero, or a byte object.
    Bytes(Vec<u8>),
    Other,
}

impl Value {
    fn new(kind: u16, fill: impl FnOnce(&mut Data)) -> Self {
        let mut data = Data { whole: [0; 3] };
        fill(&mut data);
        Self { kind, data }
    }

    pub fn yes() -> Self {
        Self::new(BOOL, |data| data.flag = true)
    }

    pub fn int(number: u16) -> Self {
        Self::new(INT, |data| data.word = number.into())
    }

    /// A value that points into `bytes`, which must outlive its use.
    pub fn bytes(bytes: &[u8]) -> Self {
        Self::new(BYTE_OBJECT, |data| data.bytes = Bytes(bytes.as_ptr().cast_mut(), bytes.len()))
    }

    /// Copies the value's contents, and frees them.
    ///
    /// # Safety
    /// The library must have filled it, and handed it over.
    pub unsafe fn take(self) -> Datum {
        // SAFETY: the kind says which member is set, and the library allocates with malloc.
        unsafe {
            if WORDS.contains(&self.kind) {
                return Datum::Number(self.data.word);
            }
            if !matches!(self.kind, STRING | BYTE_OBJECT) {
                return Datum::Other;
            }
            let start = self.data.bytes.0;
            let bytes = match self.kind {
                _ if start.is_null() => Vec::new(),
                STRING => CStr::from_ptr(start.cast()).to_bytes().to_vec(),
                _ => std::slice::from_raw_parts(start, self.data.bytes.1).to_vec(),
            };
            libc::free(start.cast());
            Datum::Bytes(bytes)
        }
    }
}

/// `pmix_info_t`.
#[repr(C)]
pub struct Info {
    key: Key,
    flags: u32,
    value: Value,
}

impl Info {
    pub fn new(name: &CStr, value: Value) -> Self {
        Self { key: key(name), flags: 0, value }
    }
}

/// `pmix_pdata_t`.
#[repr(C)]
pub struct Published {
    owner: Process,
    key: Key,
    pub value: Value,
}

impl Published {
    pub fn wanted(name: &CStr) -> Self {
        Self { owner: Process::NONE, key: key(name), value: Value::new(0, |_| {}) }
    }
}

const _: () = assert!(
    size_of::<Process>() == 260
        && size_of::<Value>() == 32
        && size_of::<Info>() == 552
        && size_of::<Published>() == 808
);

pub type Done = unsafe extern "C" fn(Status, *mut c_void);
pub type Registered = extern "C" fn(Status, usize, *mut c_void);
pub type Handled =
    unsafe extern "C" fn(Status, *mut Info, usize, Option<Done>, *mut c_void, *mut c_void);
pub type Handler = unsafe extern "C" fn(
    usize,
    Status,
    *const Process,
    *mut Info,
    usize,
    *mut Info,
    usize,
    Option<Handled>,
    *mut c_void,
);

macro_rules! functions {
    ($($field:ident = $name:ident($($argument:ty),*) -> $result:ty;)+) => {
        /// The library's functions.
        #[derive(Debug)]
        pub struct Functions {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> $result),+
        }

        impl Functions {
            /// The error is the name of a function that `find` does not have.
            ///
            /// # Safety
            /// `find` must give null, or the address of the PMIx function with that name, which
            /// ends in a zero. It must stay valid for ever.
            pub unsafe fn resolve(find: impl Fn(&str) -> *mut c_void) -> Result<Self, &'static str> {
                Ok(Self {$(
                    // SAFETY: the caller's promise.
                    $field: unsafe {
                        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($argument),*) -> $result>>(
                            find(concat!(stringify!($name), "\0")),
                        )
                    }
                    .ok_or(stringify!($name))?
                ),+})
            }
        }
    };
}

functions! {
    init = PMIx_Init(*mut Process, *const Info, usize) -> Status;
    finalize = PMIx_Finalize(*const Info, usize) -> Status;
    abort = PMIx_Abort(c_int, *const c_char, *const Process, usize) -> Status;
    put = PMIx_Put(u8, *const c_char, *mut Value) -> Status;
    commit = PMIx_Commit() -> Status;
    fence = PMIx_Fence_nb(*const Process, usize, *const Info, usize, Done, *mut c_void) -> Status;
    get = PMIx_Get(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> Status;
    publish = PMIx_Publish(*const Info, usize) -> Status;
    lookup = PMIx_Lookup(*mut Published, usize, *const Info, usize) -> Status;
    unpublish = PMIx_Unpublish(*const *const c_char, *const Info, usize) -> Status;
    register = PMIx_Register_event_handler(
        *const Status, usize, *const Info, usize, Handler, Registered, *mut c_void
    ) -> Status;
    describe = PMIx_Error_string(Status) -> *const c_char;
}
