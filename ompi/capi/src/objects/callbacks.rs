//! The program's callbacks. Each remembers the ABI through which it came.
//!
//! A handle is passed as a word, or as a pointer to one. A callback of the MPICH ABI reads only the
//! word's low half.

use std::mem::transmute;
use std::sync::Arc;

use ompi::coll::Reduction;
use opal::datatype::Datatype;

use super::Owner;
use crate::abi::Abi;
use crate::abi::constants::MPI_COMM_DUP_FN;
use crate::abi::handles::{Handle, TypeId};

/// How a callback is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Convention {
    /// As the standard says.
    Standard,
    /// Through a function of MPICH's C++ bindings, which turns handles into C++ objects.
    Proxied(usize),
    /// With arguments by value and this extra state, as MPICH's `MPIX_*_x` calls say.
    Stateful(usize),
}

/// Tells an attribute's proxy that the value is a pointer.
const POINTER_ATTRIBUTE: i32 = 0;

macro_rules! callbacks {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {
            address: usize,
            abi: Abi,
            convention: Convention,
        }

        impl $name {
            /// # Safety
            /// The address must be a predefined value, or a function of the type that the call which
            /// got it asks for. A function of C++ must be given its proxy before it is called.
            pub unsafe fn new(abi: Abi, address: usize) -> Self {
                Self { address, abi, convention: Convention::Standard }
            }

            pub fn is_null(self) -> bool {
                self.address == 0
            }
        }
    )+};
}

/// Lets each of these callbacks be called through a proxy.
macro_rules! proxied {
    ($($name:ident),+) => {$(
        impl $name {
            pub fn set_proxy(&mut self, proxy: Proxy) {
                if !proxy.is_null() {
                    self.convention = Convention::Proxied(proxy.address);
                }
            }
        }
    )+};
}

proxied!(CopyFn, DeleteFn, ErrorFn, UserFn);

callbacks! {
    /// A function of MPICH's C++ bindings that calls a callback of C++.
    Proxy;
    /// Releases the extra state of an error handler or an operation.
    DestructorFn;
    /// Copies an attribute when its object is duplicated.
    CopyFn;
    /// Is called when an attribute is deleted.
    DeleteFn;
    /// Converts to or from a file's representation, or tells a datatype's extent there.
    DatarepFn;
    /// An error handler.
    ErrorFn;
    /// Queries, frees or cancels a generalised request.
    GrequestFn;
    /// A reduction operation.
    UserFn;
}

fn checked(code: i32) -> Result<(), i32> {
    if code == 0 { Ok(()) } else { Err(code) }
}

impl CopyFn {
    /// Gives the duplicate's value, or `None` if the duplicate is not to have the attribute. Fails
    /// with the callback's error code.
    pub fn call(
        self,
        object: impl Handle,
        key: i32,
        extra: usize,
        value: usize,
    ) -> Result<Option<usize>, i32> {
        type Function = extern "C" fn(usize, i32, usize, usize, &mut usize, &mut i32) -> i32;
        type Proxy = extern "C" fn(usize, u32, i32, usize, i32, usize, &mut usize, &mut i32) -> i32;
        if self.is_null() {
            return Ok(None);
        }
        if self.address == MPI_COMM_DUP_FN.address(Abi::Standard) {
            return Ok(Some(value));
        }
        let (handle, mut copy, mut keep) = (object.to_raw(self.abi), 0, 0);
        let code = if let Convention::Proxied(proxy) = self.convention {
            // SAFETY: the caller of `Proxy::new` guarantees the function's type.
            let proxy = unsafe { transmute::<usize, Proxy>(proxy) };
            proxy(self.address, handle, key, extra, POINTER_ATTRIBUTE, value, &mut copy, &mut keep)
        } else {
            // SAFETY: the caller of `new` guarantees the function's type.
            let function = unsafe { transmute::<usize, Function>(self.address) };
            function(handle as usize, key, extra, value, &mut copy, &mut keep)
        };
        checked(code).map(|()| (keep != 0).then_some(copy))
    }
}

/// MPI_COMM_DUP_FN, MPI_TYPE_DUP_FN and MPI_WIN_DUP_FN, which in the MPICH ABI are a real function.
#[unsafe(no_mangle)]
extern "C" fn skein_copy_attribute(
    _object: u32,
    _key: i32,
    _extra: usize,
    value: usize,
    copy: &mut usize,
    keep: &mut i32,
) -> i32 {
    (*copy, *keep) = (value, 1);
    0
}

impl DeleteFn {
    /// Fails with the callback's error code.
    pub fn call(
        self,
        object: impl Handle,
        key: i32,
        value: usize,
        extra: usize,
    ) -> Result<(), i32> {
        type Function = extern "C" fn(usize, i32, usize, usize) -> i32;
        type Proxy = extern "C" fn(usize, u32, i32, i32, usize, usize) -> i32;
        if self.is_null() {
            return Ok(());
        }
        let handle = object.to_raw(self.abi);
        let code = if let Convention::Proxied(proxy) = self.convention {
            // SAFETY: the caller of `Proxy::new` guarantees the function's type.
            let proxy = unsafe { transmute::<usize, Proxy>(proxy) };
            proxy(self.address, handle, key, POINTER_ATTRIBUTE, value, extra)
        } else {
            // SAFETY: the caller of `new` guarantees the function's type.
            let function = unsafe { transmute::<usize, Function>(self.address) };
            function(handle as usize, key, value, extra)
        };
        checked(code)
    }
}

impl DatarepFn {
    /// Converts `count` basic elements from `position` on, between the program's memory and
    /// `stored`, which must hold that many. Fails with the callback's error code.
    pub fn convert(
        self,
        (memory, datatype): (usize, TypeId),
        (position, count): (usize, usize),
        stored: &mut [u8],
        extra: usize,
    ) -> Result<(), i32> {
        type Function = extern "C" fn(usize, usize, usize, *mut u8, usize, usize) -> i32;
        assert!(!self.is_null());
        // SAFETY: the caller of `new` guarantees the function's type.
        let function = unsafe { transmute::<usize, Function>(self.address) };
        let handle = datatype.to_raw(self.abi) as usize;
        checked(function(memory, handle, count, stored.as_mut_ptr(), position, extra))
    }

    /// The extent of a predefined datatype in the file, or else the callback's error code.
    pub fn extent(self, datatype: TypeId, extra: usize) -> Result<isize, i32> {
        type Function = extern "C" fn(usize, &mut isize, usize) -> i32;
        assert!(!self.is_null());
        // SAFETY: the caller of `new` guarantees the function's type.
        let (function, mut extent) = (unsafe { transmute::<usize, Function>(self.address) }, 0);
        checked(function(datatype.to_raw(self.abi) as usize, &mut extent, extra)).map(|()| extent)
    }
}

impl ErrorFn {
    pub fn abi(self) -> Abi {
        self.abi
    }

    pub fn with_state(self, state: usize) -> Self {
        Self { convention: Convention::Stateful(state), ..self }
    }

    /// Whether both are one function of the program's, apart from any proxy.
    pub fn is_same_function(self, other: Self) -> bool {
        (self.address, self.abi) == (other.address, other.abi)
    }

    /// Whether a call that has run this handler returns MPI_SUCCESS. MPICH's C++ bindings need that,
    /// because they run the handler again for any other code.
    pub fn clears_the_error(self) -> bool {
        self.convention != Convention::Standard
    }

    /// Gives the code as the handler has left it. The handler may throw a C++ exception, so the caller
    /// must hold no lock and catch no panic.
    pub fn call(self, owner: Owner, mut code: i32) -> i32 {
        type Function = unsafe extern "C-unwind" fn(*mut usize, *mut i32, ...);
        type Proxy = extern "C-unwind" fn(i32, *mut usize, *mut i32, usize);
        type Stateful = extern "C-unwind" fn(usize, i32, usize);
        let mut handle = owner.to_raw(self.abi) as usize;
        let kind = match owner {
            Owner::File(_) => 1,
            Owner::Win(_) => 2,
            _ => 0,
        };
        // SAFETY: the callers of `new` guarantee the functions' types. A handler is never made from
        // a null pointer.
        unsafe {
            match self.convention {
                Convention::Standard => {
                    transmute::<usize, Function>(self.address)(&mut handle, &mut code);
                }
                Convention::Proxied(proxy) => {
                    transmute::<usize, Proxy>(proxy)(kind, &mut handle, &mut code, self.address);
                }
                Convention::Stateful(state) => {
                    transmute::<usize, Stateful>(self.address)(handle, code, state);
                }
            }
        }
        code
    }
}

/// The extra state of an error handler or an operation, with the function that releases it.
pub struct ExtraState {
    pub address: usize,
    pub destructor: DestructorFn,
}

impl ExtraState {
    /// Runs the destructor, which may call MPI.
    pub fn release(self) {
        type Function = extern "C" fn(usize);
        if !self.destructor.is_null() {
            // SAFETY: the caller of `DestructorFn::new` guarantees the function's type.
            unsafe { transmute::<usize, Function>(self.destructor.address)(self.address) }
        }
    }
}

/// Each method gives the callback's error code. A null callback does nothing.
impl GrequestFn {
    pub fn query(self, extra: usize, status: &mut [i32]) -> i32 {
        type Function = extern "C" fn(usize, *mut i32) -> i32;
        if self.is_null() {
            return 0;
        }
        // SAFETY: the caller of `new` guarantees the function's type.
        unsafe { transmute::<usize, Function>(self.address)(extra, status.as_mut_ptr()) }
    }

    pub fn free(self, extra: usize) -> i32 {
        type Function = extern "C" fn(usize) -> i32;
        if self.is_null() {
            return 0;
        }
        // SAFETY: the caller of `new` guarantees the function's type.
        unsafe { transmute::<usize, Function>(self.address)(extra) }
    }

    pub fn cancel(self, extra: usize, complete: bool) -> i32 {
        type Function = extern "C" fn(usize, i32) -> i32;
        if self.is_null() {
            return 0;
        }
        // SAFETY: the caller of `new` guarantees the function's type.
        unsafe { transmute::<usize, Function>(self.address)(extra, complete.into()) }
    }
}

impl UserFn {
    pub fn with_state(self, state: usize) -> Self {
        Self { convention: Convention::Stateful(state), ..self }
    }

    /// The function as an operation on `datatype`. The reduction holds `keep_alive`, which keeps the
    /// handle `id` and the function's extra state valid.
    pub fn reduction(
        self,
        commutes: bool,
        id: TypeId,
        keep_alive: (Arc<()>, Option<Arc<ExtraState>>),
        datatype: &Datatype,
    ) -> Reduction<'static> {
        type Function = unsafe extern "C" fn(*const u8, *mut u8, *mut usize, *mut usize);
        // The last argument is the function for a proxy, and otherwise the extra state.
        type ByValue = unsafe extern "C" fn(*const u8, *mut u8, usize, usize, usize);
        assert!(!self.is_null());
        let apply = move |from, into, mut count| {
            let _held = &keep_alive;
            let (function, mut handle) = (self.address, id.to_raw(self.abi) as usize);
            // SAFETY: the callers of `new` guarantee the functions' types. A reduction passes
            // `count` elements of the datatype, and a count that fits an `int`, which is a word's
            // low half.
            unsafe {
                match self.convention {
                    Convention::Standard => {
                        transmute::<usize, Function>(function)(from, into, &mut count, &mut handle);
                    }
                    Convention::Proxied(proxy) => {
                        transmute::<usize, ByValue>(proxy)(from, into, count, handle, function);
                    }
                    Convention::Stateful(state) => {
                        transmute::<usize, ByValue>(function)(from, into, count, handle, state);
                    }
                }
            }
        };
        Reduction::user(apply, commutes, datatype)
    }
}

/// A callback for an event of the tool interface. There are no events, so it is not kept.
pub struct EventFn;

impl EventFn {
    pub fn new(_: Abi, _address: usize) -> Self {
        Self
    }
}
