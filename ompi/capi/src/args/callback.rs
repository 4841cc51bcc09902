//! The program's callbacks. Each remembers the ABI through which it came.
//!
//! A handle is passed as a word, or as a pointer to one. A callee of the MPICH ABI reads its low half.

use std::mem::transmute;
use std::sync::Arc;

use ompi::engine::Reduction;
use opal::datatype::Datatype;

use crate::abi::Abi;
use crate::abi::constants::MPI_COMM_DUP_FN;
use crate::abi::handles::{Handle, TypeId};
use crate::objects::Owner;

macro_rules! callbacks {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {
            address: usize,
            abi: Abi,
        }

        impl $name {
            /// # Safety
            /// The address must be a predefined value, or a function of the right type.
            pub unsafe fn new(abi: Abi, address: usize) -> Self {
                Self { address, abi }
            }

            pub fn is_null(self) -> bool {
                self.address == 0
            }
        }
    )+};
}

callbacks! {
    /// Copies an attribute when its object is duplicated.
    CopyFn;
    /// Told when an attribute is deleted.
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

impl CopyFn {
    /// The copy's value if it is to have the attribute, or else the callback's error code.
    pub fn call(
        self,
        object: impl Handle,
        key: i32,
        extra: usize,
        value: usize,
    ) -> Result<Option<usize>, i32> {
        type Function = extern "C" fn(usize, i32, usize, usize, &mut usize, &mut i32) -> i32;
        if self.is_null() {
            return Ok(None);
        }
        if self.address == MPI_COMM_DUP_FN.address(Abi::Standard) {
            return Ok(Some(value));
        }
        // SAFETY: the promise made to `new`.
        let function = unsafe { transmute::<usize, Function>(self.address) };
        let (mut copy, mut keep) = (0, 0);
        match function(object.to_raw(self.abi) as usize, key, extra, value, &mut copy, &mut keep) {
            0 => Ok((keep != 0).then_some(copy)),
            code => Err(code),
        }
    }
}

/// MPI_COMM_DUP_FN and its kin, which in the MPICH ABI are a real function.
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
        if self.is_null() {
            return Ok(());
        }
        // SAFETY: the promise made to `new`.
        let function = unsafe { transmute::<usize, Function>(self.address) };
        match function(object.to_raw(self.abi) as usize, key, value, extra) {
            0 => Ok(()),
            code => Err(code),
        }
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
        // SAFETY: the promise made to `new`.
        let function = unsafe { transmute::<usize, Function>(self.address) };
        let handle = datatype.to_raw(self.abi) as usize;
        match function(memory, handle, count, stored.as_mut_ptr(), position, extra) {
            0 => Ok(()),
            code => Err(code),
        }
    }

    /// The extent of a predefined datatype in the file, or else the callback's error code.
    pub fn extent(self, datatype: TypeId, extra: usize) -> Result<isize, i32> {
        type Function = extern "C" fn(usize, &mut isize, usize) -> i32;
        assert!(!self.is_null());
        // SAFETY: the promise made to `new`.
        let (function, mut extent) = (unsafe { transmute::<usize, Function>(self.address) }, 0);
        match function(datatype.to_raw(self.abi) as usize, &mut extent, extra) {
            0 => Ok(extent),
            code => Err(code),
        }
    }
}

impl ErrorFn {
    pub fn abi(self) -> Abi {
        self.abi
    }

    pub fn call(self, owner: Owner, mut code: i32) {
        type Function = unsafe extern "C" fn(*mut usize, *mut i32, ...);
        assert!(!self.is_null());
        let mut handle = owner.to_raw(self.abi) as usize;
        // SAFETY: the promise made to `new`.
        unsafe { transmute::<usize, Function>(self.address)(&mut handle, &mut code) }
    }
}

/// Each gives the callback's error code. A null callback does nothing.
impl GrequestFn {
    pub fn query(self, extra: usize, status: &mut [i32]) -> i32 {
        type Function = extern "C" fn(usize, *mut i32) -> i32;
        if self.is_null() {
            return 0;
        }
        // SAFETY: the promise made to `new`.
        unsafe { transmute::<usize, Function>(self.address)(extra, status.as_mut_ptr()) }
    }

    pub fn free(self, extra: usize) -> i32 {
        type Function = extern "C" fn(usize) -> i32;
        if self.is_null() {
            return 0;
        }
        // SAFETY: the promise made to `new`.
        unsafe { transmute::<usize, Function>(self.address)(extra) }
    }

    pub fn cancel(self, extra: usize, complete: bool) -> i32 {
        type Function = extern "C" fn(usize, i32) -> i32;
        if self.is_null() {
            return 0;
        }
        // SAFETY: the promise made to `new`.
        unsafe { transmute::<usize, Function>(self.address)(extra, complete.into()) }
    }
}

impl UserFn {
    /// The function as an operation on `datatype`, whose handle `id` is valid while `lease` is held.
    pub fn reduction(
        self,
        commutes: bool,
        id: TypeId,
        lease: Arc<()>,
        datatype: &Datatype,
    ) -> Reduction<'static> {
        type Function = unsafe extern "C" fn(*const u8, *mut u8, *mut usize, *mut usize);
        assert!(!self.is_null());
        let apply = move |from, into, mut count| {
            let _held = &lease;
            let mut handle = id.to_raw(self.abi) as usize;
            // SAFETY: the promise made to `new`. A reduction passes `count` elements of the datatype,
            // and a count that fits an `int`, which is a word's low half.
            unsafe {
                transmute::<usize, Function>(self.address)(from, into, &mut count, &mut handle)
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
